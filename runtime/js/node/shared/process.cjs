// The `process` inside the libraries, which ../process.js fills. If CommonJS required an ES module,
// the bundler would wrap all that it imports, and so slow every run.

module.exports = {};
