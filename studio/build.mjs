// Bundles the page into the Python package. Each file appears by rename, so that a reader never sees half of one.
import { mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const outdir = here("../src/simtake/viewer/static");
const notice = (name) => `/*! ${name}\n\n${readFileSync(here(`node_modules/${name}/LICENSE`), "utf8")}*/`;

const { outputFiles } = await build({
  entryPoints: [
    { in: here("src/main.ts"), out: "studio" },
    { in: here("src/styles/index.css"), out: "studio" },
  ],
  banner: { js: ["three", "uplot"].map(notice).join("\n"), css: notice("uplot") },
  bundle: true,
  minify: true,
  target: "es2022",
  outdir,
  write: false,
});

mkdirSync(outdir, { recursive: true });
for (const { path, contents } of outputFiles) {
  writeFileSync(`${path}.${process.pid}`, contents);
  renameSync(`${path}.${process.pid}`, path);
}
