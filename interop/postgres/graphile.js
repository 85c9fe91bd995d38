// The workloads of src/main.rs on Graphile Worker: node graphile.js URL send|work TASKS BATCH SECONDS BACKLOG

import { setTimeout as sleep } from "node:timers/promises";
import { Logger, makeWorkerUtils, run } from "graphile-worker";

const [connectionString, workload, ...numbers] = process.argv.slice(2);
const [tasks, batch, seconds, backlog] = numbers.map(Number);
const WARM_UP_MILLIS = 500;
const job = { identifier: "bench", payload: { body: "x".repeat(128) } };
const options = { connectionString, maxPoolSize: Math.max(tasks, 10), logger: new Logger(() => () => {}) };

let done = 0;

/**
 * @param {number} most
 * @returns {Promise<number>}
 */
async function rate(most) {
  while (done === 0) await sleep(1);
  await sleep(WARM_UP_MILLIS);
  const [before, began] = [done, performance.now()];
  while (done < most && performance.now() - began < seconds * 1000) await sleep(5);
  return ((done - before) * 1000) / (performance.now() - began);
}

const utilities = await makeWorkerUtils(options);
await utilities.migrate();
if (workload === "send") {
  const produce = async () => {
    for (;;) {
      await (batch === 1 ? utilities.addJob(job.identifier, job.payload) : utilities.addJobs(Array(batch).fill(job)));
      done += batch;
    }
  };
  Array.from({ length: tasks }, produce);
  console.log(await rate(Infinity));
} else {
  for (let sent = 0; sent < backlog; sent += 1000) await utilities.addJobs(Array(1000).fill(job));
  await utilities.withPgClient((client) => client.query("ANALYZE"));
  const batching = { localQueue: { size: batch }, completeJobBatchDelay: 0, failJobBatchDelay: 0 };
  const preset = { worker: batch === 1 ? {} : batching };
  await run({ ...options, concurrency: tasks * batch, preset, taskList: { bench: () => void done++ } });
  console.log(await rate(backlog));
}
process.exit(0);
