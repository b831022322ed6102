/** The scenes and chunks that `simtake.display` writes. Matrices are in OpenUSD's order, which is three.js's too. */

/** Numbers among which are positions: float64 if those are far from the origin. */
export type Precise = Float32Array | Float64Array;

/** Triangles in one group for each look of their shape; or, with `sizes`, points. `colors` are RGBA. */
export interface Geometry {
  positions: Float32Array;
  normals?: Float32Array;
  uvs?: Float32Array;
  colors?: Float32Array;
  sizes?: Float32Array;
  indices?: Uint16Array | Uint32Array;
  groups?: number[];
}

export interface ImageMap {
  image: number;
  /** Where the u axis, the v axis and the origin go. */
  transform: [number, number, number, number, number, number];
  wraps: [string, string];
  srgb: boolean;
}

export type Rgb = [number, number, number];
export type MapName = "color" | "emissive" | "roughness" | "metalness" | "opacity" | "occlusion" | "normal";

/** Colours are linear. A `painted` or `faded` look takes its colour or opacity from the vertices. */
export interface Look {
  color: Rgb;
  emissive?: Rgb;
  roughness?: number;
  metalness?: number;
  opacity?: number;
  cutoff?: number;
  painted?: boolean;
  faded?: boolean;
  maps?: Partial<Record<MapName, ImageMap>>;
}

export interface Shape {
  node: number;
  geometry: number;
  looks: number[];
  /** The matrices of a point instancer, in the node's frame. */
  copies?: Float32Array;
  /** A floor, of which one serves all lanes; and whether its edges are only there because a mesh must end. */
  shared?: boolean;
  endless?: boolean;
  /** Axes on a body without geometry, in a scene that has other shapes. Drawn only on request. */
  marker?: boolean;
  shadowless?: boolean;
}

/** One stage, parents first, and the lanes that each show a copy of it. */
export interface SceneData {
  paths: string[];
  names: string[];
  types: string[];
  parents: Int32Array;
  locals: Precise;
  resets: Uint8Array;
  visible: Uint8Array;
  toWorld: number[];
  /** The nodes whose poses are recorded, what the take calls them, and the 3 x 3 scale that comes before each pose. */
  bodies: Int32Array;
  bodyPaths: string[];
  stretches: Float32Array;
  /** The other nodes that the stage moves. */
  moved: Int32Array;
  cameras: { node: number; lens: Float32Array }[];
  homes: string[];
  origins: Precise;
  shapes: Shape[];
  geometries: Geometry[];
  looks: Look[];
  images: Uint8Array<ArrayBuffer>[];
}

/** A row of values for each frame and node. */
export interface Track<Values = Float32Array> {
  nodes: Int32Array;
  values: Values;
}

/** What replaces parts of a shape, for each frame. */
export interface ShapeTrack {
  shape: number;
  geometries?: Geometry[];
  looks?: Look[][];
  copies?: Float32Array[];
}

/** What changes in some lanes besides poses. A row of `locals` is a pose and then a 3 x 3 scale. */
export interface Tracks {
  lanes: number[];
  /** For values that change in steps, and so are not blended: which row of the tracks each frame shows. */
  rows?: Int32Array;
  locals: Track<Precise>;
  stretches: Track;
  visible: Track<Uint8Array>;
  lenses: Track;
  shapes: ShapeTrack[];
  /** A row for each frame, as in `Lighting`. */
  lighting?: Float32Array;
}

/** How the stage's lights differ from their rest: a gain for each colour, and a vector to add to the way to the sun. */
export type Lighting = Float32Array;
export const UNCHANGED: Lighting = Float32Array.of(1, 1, 1, 0, 0, 0);

export interface Chunk {
  readonly frames: number;
  /** Whether the time stands still after each frame, so that nothing may be blended into the next. */
  readonly jumps: Uint8Array;
  /** For each frame, lane and body: xyz and wxyz in the world. */
  readonly poses: Precise;
  readonly tracks: Tracks[];
}

export const POSE_SIZE = 7;

/** A place in a chunk: `fraction` of the way from `frame` to `next`. */
export interface Moment {
  chunk: Chunk;
  frame: number;
  next: number;
  fraction: number;
}

export function momentOf(chunk: Chunk, wanted: number, fraction: number): Moment {
  const frame = Math.max(0, Math.min(Math.floor(wanted), chunk.frames - 1));
  const blends = fraction > 0 && frame + 1 < chunk.frames && !chunk.jumps[frame];
  return { chunk, frame, next: blends ? frame + 1 : frame, fraction: blends ? Math.min(fraction, 1) : 0 };
}

/** The moment at which to read some tracks. */
export const momentFor = ({ rows }: Tracks, moment: Moment): Moment =>
  rows ? { ...moment, frame: rows[moment.frame], next: rows[moment.frame], fraction: 0 } : moment;

export const decodeChunk = (data: ArrayBuffer): Chunk => unpack(data) as Chunk;
export const decodeScene = (data: ArrayBuffer): SceneData => unpack(data) as SceneData;

const ARRAYS = { f4: Float32Array, f8: Float64Array, i4: Int32Array, u1: Uint8Array, u2: Uint16Array, u4: Uint32Array };

/** The arrays are views of `data`, and equal ones are the same object. */
function unpack(data: ArrayBuffer): unknown {
  const views = new Map<string, ArrayBufferView>();
  try {
    const length = new DataView(data).getUint32(0, true);
    return JSON.parse(new TextDecoder().decode(new Uint8Array(data, 4, length)), (_, value) => {
      if (!value?.$) return value;
      const [type, offset, count] = value.$ as [keyof typeof ARRAYS, number, number];
      const key = value.$.join();
      if (!views.has(key)) views.set(key, new ARRAYS[type](data, 4 + length + offset, count));
      return views.get(key);
    });
  } catch (cause) {
    throw new Error("The scene's data is damaged or cut short.", { cause });
  }
}

export function sameBytes(a: ArrayBuffer, b: ArrayBuffer): boolean {
  if (a === b || a.byteLength !== b.byteLength) return a === b;
  const [first, second] = [a, b].map((each) => new Int32Array(each, 0, each.byteLength >> 2));
  return first.every((word, index) => word === second[index]);
}
