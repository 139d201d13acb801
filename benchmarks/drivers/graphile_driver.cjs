// Graphile Worker. `work` leaves batching off, as it is by default; `work SIZE` turns it on,
// with a local queue of that many jobs.

// A log line for each job would measure the logger. The library reads this as it loads.
process.env.NO_LOG_SUCCESS = "1";

const { setTimeout: sleep } = require("node:timers/promises");
const { makeWorkerUtils, run, runMigrations } = require("graphile-worker");
const service = require("./graphile_service.cjs");

const { nowMs } = service;

const JOBS_PER_CALL = 1000;
const PING_INTERVAL_MS = 20;
const GROUPS = 1000;
const CONCURRENT = { concurrentJobs: 24, maxPoolSize: 26 };

const batched = (size) => ({ localQueue: { size }, completeJobBatchDelay: 0, failJobBatchDelay: 0 });

async function addInBulk(count, jobNumbered) {
  const utils = await makeWorkerUtils({});
  const started = nowMs();
  for (let done = 0; done < count; done += JOBS_PER_CALL) {
    const length = Math.min(JOBS_PER_CALL, count - done);
    await utils.addJobs(Array.from({ length }, (_, n) => jobNumbered(done + n)));
  }
  console.log((nowMs() - started) / 1000);
  await utils.release();
}

const taskList = {
  noop() {},
  stamp({ sent }) {
    service.recordLatency(sent);
  },
  serve({ sent }, { job }) {
    if (!service.attemptSucceeds(sent, job.attempts === 1)) throw new Error("as planned");
  },
};

const commands = {
  install: () => runMigrations({}),

  dispatch: (count, kind) =>
    addInBulk(Number(count), (n) => ({
      identifier: "noop",
      payload: { n: n % JOBS_PER_CALL },
      queueName: kind === "grouped" ? `group-${n % GROUPS}` : undefined,
    })),

  park: (count, limits) =>
    addInBulk(Number(count), (n) => ({
      identifier: "serve",
      payload: { sent: 0 },
      runAt: new Date(Date.now() + service.IDLE_MS),
      queueName: limits === "limited" ? `idle-${n}:0` : undefined,
    })),

  async produce(rate, limits) {
    const utils = await makeWorkerUtils({ maxPoolSize: service.CONNECTIONS });
    const dispatch = (queueName) =>
      utils.addJob("serve", { sent: nowMs() }, limits === "limited" ? { queueName } : {});
    const connections = Array.from({ length: service.CONNECTIONS });
    await Promise.all(connections.map(() => service.produce(Number(rate), dispatch)));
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

const [command, ...parameters] = process.argv.slice(2);
commands[command](...parameters);
