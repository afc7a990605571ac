/**
 * Every number that the adaptive limit and load shedding go by, with its reason. The slow suite switches each rule off
 * through this table, and names a workload that fails without it.
 */
export const TUNING = {
  // What is usual, and what is slow.

  /** A usual latency is the mean of the first so many answers. */
  usualAnswers: 100,
  /** It then follows over this time, which is too slowly for a growing queue to become usual. */
  usualMs: 60_000,
  /** A call is slow at this multiple of the usual. Steering to it leaves a queue that just keeps a pool busy. */
  slowFactor: 1.5,
  /** A smaller delay hurts nobody, and garbage collection or a CPU quota causes as much. */
  leastDelayMs: 100,
  /** A call is prompt within this share of the way from usual to slow, which allows for jitter. */
  promptShare: 0.15,
  /** A prompt answer outweighs so many others. With more cache hits than that, a limit would cost answers. */
  promptWeight: 3,
  /** While there is no limit, a slow answer counts as so many delayed ones, since time is short. */
  slowWeight: 3,
  /** So many delayed answers in a row outweigh any number of prompt ones, as chance seldom gives such a run. */
  mostCredit: 9,

  // When a limit is set.

  /** Fewer calls show no mean and no trend, and make no queue worth a limit. */
  fewestCalls: 8,
  /** Standard errors by which latency must climb. It is high, as the test is repeated at every answer. */
  significance: 4,
  /** When traffic has surged too, so many will do, over so many answers. */
  surgeSignificance: 2,
  surgeAnswers: 5,
  /** Traffic has surged at this multiple of its calm rate, over so many calls, which chance does not reach. */
  surgeFactor: 1.75,
  surgeCalls: 32,
  /** It takes at least the calls of this much calm time, since a process under a CPU quota starts them in bunches. */
  surgeMs: 400,
  /** The calm rate is that of about this long, which is longer than a surge needs to build a queue. */
  calmMs: 10_000,
  /** With less traffic behind it than this, a process knows no calm rate. It may have started under overload. */
  youngMs: 2500,
  /** Latency that gains this much a millisecond is that of over twice the capacity. Few slowdowns are as sudden. */
  steepSlope: 1.2,
  /** Clients are being hurt when this share of answers come too late. Some clients leave at any time. */
  lateShare: 0.25,
  /** For clients who never hang up, latency may climb to this, and to this multiple of the usual. */
  boundMs: 5000,
  boundFactor: 10,
  /** Latency that has not climbed for this long, and for so many latencies, is the new usual. */
  settleMs: 5000,
  settleLatencies: 4,

  // How it is steered.

  /** The most calls in a round, which is enough for a steady mean. */
  roundCalls: 24,
  /** A round ends when this share of its calls have, and is late when as many are. One straggler decides nothing. */
  mostShare: 0.85,
  /** A round at most halves or doubles the limit, so that a mistake costs little. */
  cutShare: 0.5,
  /** Slots beyond the target. They draw the shares of replicas together, and let a small limit grow. */
  spareSlots: 2,
  /** Calls for each slot of the limit that may pass it, from workloads that have not been seen in the queue. */
  scoutsPerSlot: 2,
  /** A cut to this share of the concurrency would show in the latency of any queue. */
  tellingShare: 0.7,
  /** Latencies within this share of each other are level, and a fall by the second share proves a queue. */
  levelShare: 0.15,
  provingShare: 0.25,
  /** A cut must be in vain for this long, as other routes and replicas may have yet to be held. */
  doubtMs: 1500,
  /** The limit dips this often, which costs a slow dependency a few hundredths of its throughput. */
  dipEveryMs: 5000,
  /** It dips to this share, which is below 1 / `slowFactor` and so empties the queue. */
  dipShare: 0.45,
  /** Standard errors by which a dip must be faster to lower the usual latency, which a few cache hits must not do. */
  dipSignificance: 2,
  /** A call that has taken this long, and so many latencies, may never end, and gives up its slot. */
  writeOffMs: 1000,
  writeOffLatencies: 5,
  /** Which of the latest latencies that is. With a high one, long polls would keep their slots for seconds. */
  writeOffQuantile: 0.25,
  /** A limit that has held nobody for this long is lifted. */
  unusedMs: 2000,
  /** The most calls of one workload that may run, with or without a limit. It bounds memory when a dependency hangs. */
  mostRunning: 10_000,

  // The queues.

  /** A backlog is growing if it is older than this, and has reached a new height within it. */
  growthMs: 200,
  /** So many clients who leave a backlog while it grows show that it is too long for them. */
  tellingDepartures: 3,
  /** An overload lasts for this long after its last refusal. */
  overloadMs: 1000,
  /** In an overload a queue keeps what it serves in this time, and at least so many, so that no slot goes unused. */
  keptMs: 100,
  fewestKept: 6,
  /** A client's count of requests halves in this time, so that it is soon forgiven. */
  clientHalfLifeMs: 1000,
  /** Bounds the memory of a queue. */
  mostWaiters: 10_000,

  // The gate on the event loop.

  /** Each turn of the event loop starts handlers for this long. Shorter turns would refuse in smaller, dearer batches. */
  sliceMs: 40,
  /** Node accepts one connection a turn, so handlers give way to new connections, for as long as a slice at most. */
  giveWayMs: 40,
  /** Messages from one read all reach the gate before any handler has run. After so many, it waits to see their cost. */
  mostUntimedPasses: 8,
};
