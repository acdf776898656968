// Stands for the global `process` inside the libraries, since a snippet has none.

export { default as process } from "./process.cjs";
