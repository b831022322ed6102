/** The server's answers. `simtake/web/answers.py` makes them. */

export type Pairs = [name: string, value: string][];

export interface StudioFacts {
  title: string;
  live: boolean;
  /** Counts the recordings that there have been: 0 until something live has made one. */
  revision: number;
  formats: string[];
  out: string | null;
}

export interface RecordingFacts {
  title: string;
  format: string;
  episodes: number;
  episodePage: number;
  environments: boolean;
  /** There are so many that only some may be shown side by side. */
  crowded: boolean;
  first: string;
  markable: boolean;
  layouts: LayoutFacts | null;
  camera: [eye: number[], target: number[]] | null;
  compared: string | null;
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

export interface TakeFacts {
  frames: number;
  fps: number;
  bodies: number;
  joints: number;
  stage: string | null;
  metadata: Pairs;
  warnings: string[];
  /** A digest of the scene. This and the rest are there only if there are frames. */
  scene: string;
  chunkFrames: number;
  frameBytes: number;
  ghost: TakeFacts | null;
}

export interface TakeEvent {
  time: number;
  name: string;
  data: string;
}

export interface PlotFacts {
  title: string;
  unit: string;
  lines: string[];
  held: boolean;
  body: string | null;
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

export interface Comparison {
  differences: Difference[];
  notes: string[];
}

/** Names the view of all environments. An episode's name is its place in the list. */
export const ALL = "all";
