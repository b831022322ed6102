/** Asking for what takes long. The server works only while it is asked, so to stop asking is to cancel. */

let line: Promise<unknown> = Promise.resolve();

/**
 * Asks until `use` says that an answer is the last, or until it is no longer wanted.
 * All such questions take turns, since a browser has only six connections, and playback needs them.
 */
export async function keepAsking<Answer>(
  ask: () => Promise<Answer>,
  isWanted: () => boolean,
  use: (answer: Answer) => boolean,
): Promise<void> {
  while (isWanted()) {
    const turn = line.then(() => (isWanted() ? ask() : undefined));
    line = turn.catch(() => {});
    const answer = await turn;
    if (answer === undefined || !isWanted() || use(answer)) return;
  }
}
