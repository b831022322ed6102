/** What is known of the physics at the playhead, and of the selected body. It is asked for only while it is shown. */

import { isOffline } from "../data/server";
import type { Source } from "../data/source";
import type { Studio } from "../play/studio";
import { messageOf, report } from "../ui/notices";
import { Value, watchAll } from "../ui/value";
import { keepAsking } from "./requests";
import type { Change, Instant, Shapes } from "./types";

/** Seconds of playing for which an answer may stand in for the next. */
const FRESH = 0.25;

export class Debugger {
  readonly shows = {
    points: new Value(false),
    forces: new Value(false),
    shapes: new Value(false),
    frames: new Value(false),
    masses: new Value(false),
  };
  /** Where to ask; null unless there is a server, and the episode can be simulated again. */
  readonly source = new Value<Source | null>(null);
  /** The body that the selection is, or is part of. */
  readonly body = new Value<{ index: number; name: string } | null>(null);
  /** Null while there is no answer for the playhead's time. */
  readonly instant = new Value<Instant | null>(null);
  readonly shapes = new Value<Shapes | null>(null);
  readonly readings = new Value<{ title: string; lines: string[] }[]>([]);
  /** Why there is no instant, or no readings. */
  readonly problem = new Value("");
  /** What the last jump found, while the playhead is there. */
  readonly found = new Value("");
  private answered = Number.NaN;
  private shaped = "";
  private isAsking = false;
  private subject = {};
  private jumps = 0;

  constructor(private readonly studio: Studio) {
    const { take, selection, scene, player, viewport, contents } = studio;
    take.onChange((now) => {
      this.shaped = "";
      this.shapes.set(null);
      this.readings.set([]);
      this.source.set(now?.simulated && now.frames && !isOffline ? now.source : null);
    });
    contents.onChange((now) => now && this.list());
    watchAll([this.source, selection, scene], () => {
      const body = (this.source.now && selection.now && viewport?.bodyOf(selection.now)) || null;
      if (body?.index !== this.body.now?.index) this.body.set(body);
    });
    watchAll([this.source, this.body], () => {
      [this.subject, this.answered] = [{}, Number.NaN];
      this.instant.set(null);
      this.problem.set("");
    });
    watchAll([this.body, player.moment], () => {
      this.jumps++;
      this.found.set("");
    });
    watchAll([this.source, this.body, player.moment, ...Object.values(this.shows)], () => void this.follow());
  }

  /** Goes to where a contact of the body next begins or ends, or with -1 to where one last did. */
  jump(direction: 1 | -1): void {
    const [source, body, { player }] = [this.source.now, this.body.now, this.studio];
    if (!source || !body) return;
    player.playing.set(false);
    const turn = ++this.jumps;
    const query = { body: body.index, time: player.time, ...(direction < 0 && { back: 1 }) };
    const arrive = ({ searching, time, text }: Change) => {
      if (typeof time === "number") player.seek(time);
      this.found.set(searching ? "Searching…" : text || `No ${direction < 0 ? "earlier" : "later"} change`);
      return !searching;
    };
    keepAsking(
      () => source.json<Change>("change", query),
      () => turn === this.jumps,
      arrive,
    ).catch(report);
  }

  private async list(): Promise<void> {
    const source = this.source.now;
    try {
      const readings = await source?.json<typeof this.readings.now>("readings");
      if (readings && source === this.source.now) this.readings.set(readings);
    } catch (error) {
      if (source === this.source.now) this.problem.set(messageOf(error));
    }
  }

  private isFresh(time: number): boolean {
    const { player } = this.studio;
    return Math.abs(player.time - time) <= FRESH * (player.playing.now ? player.speed.now : 0.2);
  }

  /** One question is under way at a time, and the next is about wherever the playhead has got to by then. */
  private async follow(): Promise<void> {
    const { points, forces, shapes, masses } = this.shows;
    const [source, body, subject, time] = [this.source.now, this.body.now, this.subject, this.studio.player.time];
    if (!this.isFresh(this.answered)) this.instant.set(null);
    const needsShapes = () => (shapes.now || masses.now) && this.instant.now?.shapes !== this.shaped;
    const isWanted = body || [points, forces, shapes, masses].some((each) => each.now);
    if (this.isAsking || !source || !isWanted) return;
    if (time === this.answered && (this.problem.now || (this.instant.now && !needsShapes()))) return;
    this.isAsking = true;
    try {
      const instant = await source.json<Instant>("instant", { time, ...(body && { body: body.index }) });
      if (subject !== this.subject) return;
      this.problem.set("");
      this.instant.set(this.isFresh(time) ? instant : null);
      if (!(shapes.now || masses.now) || instant.shapes === this.shaped) return;
      const found = await source.json<Shapes>("shapes", { time });
      if (source !== this.source.now) return;
      this.shaped = instant.shapes;
      this.shapes.set(found);
    } catch (error) {
      if (subject !== this.subject) return;
      this.instant.set(null);
      this.problem.set(messageOf(error));
    } finally {
      if (subject === this.subject) this.answered = time;
      this.isAsking = false;
      requestAnimationFrame(() => this.follow());
    }
  }
}
