/** The server's answers. `simtake/viewer/answers.py` makes them. */

export type Pairs = [name: string, value: string][];

export interface StudioFacts {
  title: string;
  live: boolean;
  /** Counts the recordings that there have been: 0 until something live has made one. */
  revision: number;
  formats: string[];
  out: string | null;
  /** The title of the recording to compare with. */
  compared: string | null;
}

export interface RecordingFacts {
  /** Rises with each edit, whoever made it, and when a comparison is finished. */
  version: number;
  title: string;
  format: string;
  episodes: number;
  /** How many of them are not dropped. */
  kept: number;
  episodePage: number;
  environments: boolean;
  /** What the view of them all is called. */
  together: string;
  first: string;
  markable: boolean;
  layouts: LayoutFacts | null;
  camera: [eye: number[], target: number[]] | null;
  compared: string | null;
  /** Null while the two are being compared. */
  verdict: Verdict | null;
  metadata: Pairs;
  warnings: string[];
}

export interface LayoutFacts {
  rejected: number;
  firstRejected: number | null;
  camera: [eye: number[], target: number[]] | null;
}

export interface EpisodeRow {
  place: number;
  number: number;
  /** Stays the same when its place changes. Only what can be marked has one. */
  key?: string;
  dropped: boolean;
  unreadable?: true;
  frames?: number;
  duration?: number;
  success?: boolean | null;
  complete?: boolean;
  env?: number | null;
  layout?: string;
  rejection?: string | null;
}

/** What an episode is sorted and filtered by. */
export interface TableRow {
  number: number;
  frames: number;
  duration: number;
  success: boolean | null;
  task: string | null;
  env: number | null;
  return: number | null;
  flags: string[];
  jump: { time: number; kind: "body" | "joint"; name: string; size: number; unit: string } | null;
  dropped: boolean;
}

export interface Table {
  /** By place. */
  rows: TableRow[];
  /** Changes when episodes may have other places. */
  reading: number | null;
}

export interface TakeFacts {
  frames: number;
  fps: number;
  bodies: number;
  joints: number;
  /** Whether it is one episode that MuJoCo can simulate again. */
  simulated: boolean;
  stage: string | null;
  metadata: Pairs;
  warnings: string[];
  key: string | null;
  /** Changes when there is something else to play, as after a trim. */
  stamp: string;
  /** A digest of the scene. This and the rest are there only if there are frames. */
  scene: string;
  chunkFrames: number;
  frameBytes: number;
  ghost: TakeFacts | null;
  /** When the ghost's clock starts on this take's. */
  ghostStart: number;
}

export interface TakeEvent {
  time: number;
  name: string;
  data: string;
  /** Only the end of an episode has this. */
  success?: boolean | null;
}

export interface PlotFacts {
  title: string;
  unit: string;
  lines: string[];
  held: boolean;
  body: string | null;
  pinned: boolean;
  /** Set if the ghost has these lines too. */
  paired: { held: boolean } | null;
}

export interface ChannelFacts {
  name: string;
  kind: "text" | "image";
  samples: number;
  page: number;
}

export interface Contents {
  events: TakeEvent[];
  eventCount: number;
  plots: PlotFacts[];
  channels: ChannelFacts[];
}

export interface Difference {
  text: string;
  time: number | null;
  where: string;
  body: string | null;
}

/** What `simtake diff` says of the two recordings as a whole. */
export interface Verdict {
  ok: boolean;
  /** False if they could not be compared, and then `summary` says why. */
  compared: boolean;
  /** Whether they were aligned, or are a branch and its parent, and so were compared only where they overlap. */
  overlap: boolean;
  /** Whether only some joints, bodies or channels were compared. */
  only: boolean;
  summary: string[];
  report: string;
  /** Places in the list. */
  differing: number[];
  onlyInA: number[];
  /** The side, if any, that is one animation of all the other's episodes. */
  film: "A" | "B" | null;
}

/** The verdict's part about what is shown. */
export interface Comparison {
  /** Null if it was compared with nothing. */
  ok: boolean | null;
  partner: string | null;
  differences: Difference[];
  /** What `--align` found, as a sentence. */
  alignment: string | null;
  /** The report's table of joints, with its header. */
  joints: string[][];
  notes: string[];
}

/** Names the view of all environments. An episode's name is its place in the list. */
export const ALL = "all";
/** Names every episode that is not dropped, for an export. */
export const KEPT = "kept";
