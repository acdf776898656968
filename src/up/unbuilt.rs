//! A folder with no manifest whose `package.json` has a build. Its files are the app's source, and
//! no site.

use std::collections::BTreeMap;
use std::path::Path;

use runcell_sdk::{Code, Failure, Result, text};
use serde::Deserialize;
use serde::de::IgnoredAny;

/// Where each tool writes a static site, by its package. Any other is taken to write to `dist`.
const OUTPUTS: [(&str, &str); 8] = [
    ("next", "out"),
    ("nuxt", ".output/public"),
    ("gatsby", "public"),
    ("@11ty/eleventy", "_site"),
    ("@docusaurus/core", "build"),
    ("@sveltejs/kit", "build"),
    ("react-scripts", "build"),
    ("vitepress", ".vitepress/dist"),
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Package {
    scripts: BTreeMap<String, IgnoredAny>,
    dependencies: BTreeMap<String, IgnoredAny>,
    dev_dependencies: BTreeMap<String, IgnoredAny>,
}

impl Package {
    fn output(&self) -> &'static str {
        let uses = |name: &str| {
            self.dependencies.contains_key(name) || self.dev_dependencies.contains_key(name)
        };
        OUTPUTS
            .iter()
            .find(|(name, _)| uses(name))
            .map_or("dist", |(_, folder)| folder)
    }
}

/// Fails with the manifest to add. Only its owner knows where a build puts its site.
pub fn refuse(folder: &Path) -> Result<()> {
    let path = folder.join("package.json");
    if !path.is_file() {
        return Ok(());
    }
    let read = text::read(&path, 16 << 20)
        .and_then(|json| serde_json::from_str(&json).map_err(|error| error.to_string()));
    let package: Package = read.map_err(|cause| {
        let message = format!("package.json cannot be read, so it is unknown whether the folder must be built: {cause}.");
        Failure::new(Code::AppNotFound, message).edit("Correct it, or add a run402.json.")
    })?;
    if !package.scripts.contains_key("build") {
        return Ok(());
    }
    let output = package.output();
    let manifest = format!(
        r#"{{"build": {{"commands": [{{"id": "build", "argv": ["npm", "run", "build"]}}]}}, "release": {{"site": {{"replace": {{"__source": "local-dir", "path": "{output}"}}}}}}}}"#
    );
    let message = format!(
        "package.json has a build script, so the folder is the app's source, and was not published. Save this beside it as run402.json: {manifest}"
    );
    Err(Failure::new(Code::AppNotFound, message)
        .with("manifest", serde_json::from_str::<serde_json::Value>(&manifest)?)
        .edit(format!("Check that the build writes the site to `{output}`, install its packages, and run `up` again.")))
}
