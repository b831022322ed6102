/** What the page is showing. The panels watch these values, and call these methods. */

import { get, isOffline } from "../data/server";
import { Source } from "../data/source";
import type { Comparison, Contents, Difference, RecordingFacts, StudioFacts, TakeFacts } from "../data/types";
import type { Mode } from "../shell";
import type { Layout } from "../ui/layout";
import { messageOf, report } from "../ui/notices";
import { Shortcuts } from "../ui/shortcuts";
import { Value } from "../ui/value";
import { type PrimNode, Viewport } from "../viewport";
import { Player } from "./player";
import { Track } from "./track";

export interface Recording extends RecordingFacts {
  source: Source;
}

export interface Take extends TakeFacts {
  source: Source;
}

export interface Scene {
  prims: readonly PrimNode[];
  cameras: Viewport["cameras"];
  warnings: readonly string[];
}

export class Studio {
  /** Null in a browser without WebGL, where all else still works. */
  readonly viewport: Viewport | null = null;
  readonly player: Player;
  readonly mode = new Value<Mode>("playback");
  readonly shortcuts = new Shortcuts(this.mode);
  readonly recording = new Value<Recording | null>(null);
  /** The name of the episode that is chosen, which may still be loading. */
  readonly chosen = new Value<string | null>(null);
  readonly take = new Value<Take | null>(null);
  readonly contents = new Value<Contents | null>(null);
  readonly comparison = new Value<Comparison | null>(null);
  readonly scene = new Value<Scene | null>(null);
  readonly selection = new Value<string | null>(null);
  readonly showsGhost = new Value(true);
  /** Counts the pictures that the viewport has drawn. */
  readonly drawn = new Value(0);
  private withoutWebGl = "";
  private turn = 0;
  private digests = { scene: "", ghost: "" };
  private sceneWork: Promise<unknown> = Promise.resolve();

  constructor(
    readonly facts: StudioFacts,
    readonly layout: Layout,
  ) {
    try {
      this.viewport = new Viewport(layout.host);
      this.viewport.onSelect = (path) => this.selection.set(path);
      this.viewport.onDrawn = () => this.drawn.set(this.drawn.now + 1);
    } catch (error) {
      this.withoutWebGl = messageOf(error);
    }
    this.player = new Player(this.viewport);
    this.selection.onChange((path) => this.viewport?.select(path));
    this.showsGhost.onChange(() => this.refreshGhost().catch(report));
  }

  /** Reads what the latest recording holds. */
  async list(): Promise<Recording | null> {
    const { revision } = this.facts.live && !isOffline ? await get<StudioFacts>("api/studio") : this.facts;
    if (!revision) return null;
    const source = new Source(revision);
    this.recording.set({ ...(await source.json<RecordingFacts>("recording")), source });
    return this.recording.now;
  }

  /** Shows an episode. If another is asked for meanwhile, that one wins. */
  async open(name: string): Promise<void> {
    const turn = this.clear();
    const recording = this.recording.now;
    this.chosen.set(name);
    this.mode.set("playback");
    if (!recording || (!recording.episodes && !recording.environments)) {
      this.layout.say("Nothing to play", "This recording has no episodes.");
      return;
    }
    this.layout.sayLoading();
    try {
      await this.load(recording.source.about({ take: name }), () => turn === this.turn);
    } catch (error) {
      if (turn === this.turn) this.layout.say("This episode cannot be shown", messageOf(error));
    }
  }

  goLive(): void {
    this.clear();
    this.uncover();
    this.inTurn(() => this.putGhost(null)).catch(report);
    this.digests.scene = "";
    this.mode.set("live");
  }

  /** A scene that is not the recording's. */
  loadLiveScene(scene: ArrayBuffer): Promise<void> {
    return this.inTurn(async () => {
      if (this.mode.now === "live") await this.putScene(scene, "");
    });
  }

  /** The first difference from the ghost that happens at a time. */
  get divergence(): (Difference & { time: number }) | undefined {
    return this.comparison.now?.differences.find((each): each is Difference & { time: number } => each.time !== null);
  }

  jumpToDivergence(): void {
    const first = this.divergence;
    if (!first) return;
    this.player.playing.set(false);
    this.player.seek(first.time);
    if (first.body) this.select(first.body);
  }

  /** Selects a prim, if the scene has it. */
  select(path: string): void {
    if (this.scene.now?.prims.some((prim) => prim.path === path)) this.selection.set(path);
  }

  private clear(): number {
    this.player.load(null);
    for (const value of [this.take, this.contents, this.comparison, this.chosen]) value.set(null);
    return ++this.turn;
  }

  private async load(source: Source, isWanted: () => boolean): Promise<void> {
    const take = { ...(await source.json<TakeFacts>("take")), source };
    if (!isWanted()) return;
    if (!take.frames) {
      this.take.set(take);
      this.layout.say("This episode is empty", "It ended before a frame was recorded.");
      return;
    }
    const [track, ghost, scene] = await Promise.all([
      Track.open(source, take),
      take.ghost?.frames ? Track.open(source.about({ ghost: 1 }), take.ghost) : null,
      this.digests.scene === take.scene ? null : source.scene(take.scene),
    ]);
    await this.inTurn(async () => {
      if (isWanted() && this.digests.scene !== take.scene) {
        await this.putScene(scene ?? (await source.scene(take.scene)), take.scene);
      }
      if (!isWanted()) return;
      // No picture may come between a scene and its first frame: a stage can have all its bodies in one place.
      this.player.load(track, ghost);
      await this.putGhost(take);
      if (ghost) this.player.seek(this.player.time);
    });
    if (!isWanted()) return;
    this.take.set(take);
    this.uncover();
    await new Promise(requestAnimationFrame); // The picture comes first.
    this.loadTheRest(take, isWanted).catch((error) => isWanted() && report(error));
  }

  private async loadTheRest({ source, ghost }: Take, isWanted: () => boolean): Promise<void> {
    const contents = await source.json<Contents>("contents");
    if (isWanted()) this.contents.set(contents);
    if (!isWanted() || !ghost) return;
    const comparison = await source.json<Comparison>("comparison");
    if (!isWanted()) return;
    this.comparison.set(comparison);
    if (!this.player.time && !this.player.playing.now) this.jumpToDivergence();
  }

  private uncover(): void {
    if (this.viewport) this.layout.uncover();
    else this.layout.say("The scene cannot be drawn", this.withoutWebGl);
  }

  /** Changes to the viewport's scene must not overtake each other. */
  private inTurn(work: () => Promise<void>): Promise<void> {
    const done = this.sceneWork.then(work);
    this.sceneWork = done.catch(() => {});
    return done;
  }

  private async putScene(scene: ArrayBuffer, digest: string): Promise<void> {
    if (!this.viewport) return;
    await this.viewport.loadGhost(null);
    this.digests = { scene: "", ghost: "" };
    await this.viewport.load(scene);
    this.digests.scene = this.mode.now === "live" ? "" : digest;
    const { prims, cameras, warnings } = this.viewport;
    const selected = this.selection.now;
    this.selection.set(null);
    this.scene.set({ prims, cameras, warnings });
    if (selected) this.select(selected);
  }

  private async putGhost(take: Take | null): Promise<void> {
    const digest = (this.showsGhost.now && take?.ghost?.scene) || "";
    if (digest === this.digests.ghost) return;
    await this.viewport?.loadGhost(take && digest ? await take.source.about({ ghost: 1 }).scene(digest) : null);
    this.digests.ghost = digest;
  }

  private async refreshGhost(): Promise<void> {
    await this.inTurn(() => this.putGhost(this.take.now));
    this.player.seek(this.player.time);
  }
}
