// The load of the `service` scenario, for Node.js. service.py explains it, and has the same numbers.

const { fstatSync, openSync, writeSync } = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");

const TENANTS = 1000;
const KEYS_PER_TENANT = 100;
const FAILING_SHARE = 0.05;
const IDLE_MS = 86_400_000;
const CONNECTIONS = 4;
const BACKLOG_MS = 500;
const BACKLOG_FLOOR = 100;
const PAUSE_MS = 5;

let totalSize = 0;
const cumulativeSizes = Array.from({ length: TENANTS }, (_, n) => (totalSize += 1 / (n + 1)));

const nowMs = () => Number(process.hrtime.bigint()) / 1e6;

const descriptors = {};
const descriptor = (name) => (descriptors[name] ??= openSync(process.env[name], "a"));
const addToTally = (name) => writeSync(descriptor(name), ".");
const tally = (name) => fstatSync(descriptor(name)).size;
const recordLatency = (sent) => writeSync(descriptor("LATENCIES"), `${nowMs() - sent}\n`);

function randomOrderKey() {
  const drawn = Math.random() * totalSize;
  const tenant = 1 + cumulativeSizes.findIndex((size) => size >= drawn);
  return `tenant-${tenant}:${Math.floor(Math.random() * KEYS_PER_TENANT)}`;
}

function attemptSucceeds(sent, isFirst) {
  if (isFirst) {
    recordLatency(sent);
    addToTally("STARTED");
  }
  if (Math.random() < FAILING_SHARE) return false;
  addToTally("SUCCEEDED");
  return true;
}

function isTooFarAhead(milliseconds) {
  const succeeded = tally("SUCCEEDED");
  const allowed = BACKLOG_FLOOR + (BACKLOG_MS * succeeded) / Math.max(milliseconds, BACKLOG_MS);
  return tally("DISPATCHED") - succeeded > allowed;
}

async function produce(rate, dispatch) {
  const began = nowMs();
  let due = began;
  for (;;) {
    if (rate) {
      due -= (Math.log(1 - Math.random()) * 1000 * CONNECTIONS) / rate;
      if (due > nowMs()) await sleep(due - nowMs());
    } else {
      while (isTooFarAhead(nowMs() - began)) await sleep(PAUSE_MS);
    }
    await dispatch(randomOrderKey());
    addToTally("DISPATCHED");
  }
}

module.exports = { CONNECTIONS, IDLE_MS, attemptSucceeds, nowMs, produce, recordLatency };
