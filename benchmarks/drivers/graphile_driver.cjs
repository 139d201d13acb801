// Graphile Worker. `work` leaves batching off, as it is by default; `work SIZE` turns it on,
// with a local queue of that many jobs.

// A log line for each job would measure the logger. The library reads this as it loads.
process.env.NO_LOG_SUCCESS = "1";

const { appendFileSync } = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");
const { makeWorkerUtils, run, runMigrations } = require("graphile-worker");

const JOBS_PER_CALL = 1000;
const PING_INTERVAL_MS = 20;
const CONCURRENT = { concurrentJobs: 24, maxPoolSize: 26 };

const batched = (size) => ({ localQueue: { size }, completeJobBatchDelay: 0, failJobBatchDelay: 0 });
const nowMs = () => Number(process.hrtime.bigint()) / 1e6;

const taskList = {
  noop() {},
  stamp({ sent }) {
    const milliseconds = nowMs() - sent;
    appendFileSync(process.env.LATENCIES, `${milliseconds}\n`);
  },
};

const commands = {
  install: () => runMigrations({}),

  async dispatch(count) {
    const utils = await makeWorkerUtils({});
    const started = nowMs();
    for (let left = Number(count); left > 0; left -= JOBS_PER_CALL) {
      const length = Math.min(JOBS_PER_CALL, left);
      await utils.addJobs(Array.from({ length }, (_, n) => ({ identifier: "noop", payload: { n } })));
    }
    console.log((nowMs() - started) / 1000);
    await utils.release();
  },

  async ping(count) {
    const utils = await makeWorkerUtils({});
    for (let left = Number(count); left > 0; left--) {
      await utils.addJob("stamp", { sent: nowMs() });
      await sleep(PING_INTERVAL_MS);
    }
    await utils.release();
  },

  async work(size) {
    const worker = { ...CONCURRENT, ...(size && batched(Number(size))) };
    const runner = await run({ taskList, crontab: "", preset: { worker } });
    await runner.promise;
  },
};

const [command, argument] = process.argv.slice(2);
commands[command](argument);
