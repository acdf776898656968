//! What a plain site's `.gitignore` keeps from being published.

use std::path::Path;

use ignore::WalkBuilder;
use ignore::gitignore::Gitignore;

fn hides(folder: &Path, path: &Path) -> bool {
    let (rules, _) = Gitignore::new(folder.join(".gitignore"));
    rules.matched_path_or_any_parents(path, false).is_ignore()
}

/// Has the walk of `site` pass over what Git would.
pub fn leave_out(walk: &mut WalkBuilder, site: &Path) -> Result<(), String> {
    let index = site.join("index.html");
    if hides(site, &index) {
        return Err(
            "its .gitignore hides index.html. Name the site's folder in a run402.json".to_owned(),
        );
    }
    let repository = site.ancestors().find(|folder| folder.join(".git").exists());
    // A repository that hides the whole site holds its source, and has no say in what was built.
    let is_tracked = repository.is_some_and(|top| {
        let mut above = site
            .ancestors()
            .take_while(|folder| folder.starts_with(top));
        !above.any(|folder| hides(folder, &index))
    });
    walk.git_ignore(true)
        .require_git(is_tracked)
        .parents(is_tracked)
        .git_exclude(is_tracked);
    Ok(())
}
