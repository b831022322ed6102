import type { Shell } from "../shell";

/** Adds the live controls to the page. */
export function mountRecorder(_shell: Shell): void {}
