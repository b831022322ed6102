/** The server's answers about a take's physics. `simtake/viewer/debugger/` makes them. */

import type { Arrow, Collider, ColliderMesh, Mass } from "../viewport";

export interface Instant {
  /** When the step began. */
  time: number;
  points: (Arrow & { other: string })[];
  /** Changes when the model's shapes or masses do. */
  shapes: string;
  approximate: string | null;
}

export interface Shapes {
  meshes: ColliderMesh[];
  colliders: Collider[];
  masses: Mass[];
}

/** How far the work on a stretch of time has come. */
export interface Standing {
  /** From 0 to 1. */
  progress: number;
  lines: string[];
  /** Why the values are not the run's own to the bit; why some are missing. */
  approximate: string | null;
  problem: string;
}

export interface ContactLane extends Standing {
  /** For each of `lines`, when it touched the body. */
  rows: [start: number, end: number][][];
  unknown: [start: number, end: number][];
}

export interface Change {
  searching?: true;
  time?: number | null;
  text?: string;
}
