// What build.mjs brings in. It is installed outside this folder, so its types are not at hand.

declare module "ext:*";
declare module "assert";
declare module "buffer";
declare module "events";
declare module "node-inspect-extracted";
declare module "path-browserify";
declare module "readable-stream";
declare module "string_decoder";
declare module "temporal-polyfill/*";
declare module "unenv/*";
declare module "util";
