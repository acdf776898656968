//! Which names and paths are allowed.

use runcell_sdk::Result;
use runcell_store::id::is_label;

use super::fault::invalid;

pub const SECRET_NAME_RULE: &str =
    "up to 128 capital letters, digits and `_`, not starting with a digit";

pub fn is_secret_name(name: &str) -> bool {
    let fits = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_';
    (1..=128).contains(&name.len())
        && name.chars().all(fits)
        && !name.starts_with(|c: char| c.is_ascii_digit())
}

pub fn is_plain_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}

pub fn is_subdomain(name: &str) -> bool {
    is_label(name) && !name.starts_with("prj-")
}

pub fn is_locale(tag: &str) -> bool {
    tag.len() <= 64
        && tag.starts_with(|c: char| c.is_ascii_alphanumeric())
        && tag
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

pub fn is_private(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name == ".git" || name == ".run402" || name.starts_with(".env")
}

/// What is wrong with the relative path of a file, if anything.
pub fn path_problem(name: &str) -> Option<&'static str> {
    if name.len() > 1024 || name.contains(|c: char| c.is_control() || matches!(c, '\\' | '?' | '#'))
    {
        Some("a path must be at most 1024 bytes, without `\\`, `?`, `#` or control characters")
    } else if name.split('/').any(|step| matches!(step, "" | "." | "..")) {
        Some("a path must be relative, such as `css/site.css`, without `.`, `..` or empty steps")
    } else if name.split('/').any(is_private) {
        Some(".git and .env files are never published")
    } else if matches!(name.split('/').next(), Some("_cas" | "_run402" | "_blob")) {
        Some("paths under _cas, _run402 and _blob are the platform's")
    } else {
        None
    }
}

pub fn check_asset_key(key: &str, path: &str) -> Result<()> {
    path_problem(key).map_or(Ok(()), |problem| Err(invalid(path, problem)))
}

pub fn check_content_type(media: &str, path: &str) -> Result<()> {
    let parsed = media
        .parse::<mime_guess::Mime>()
        .is_ok_and(|media| !media.subtype().as_str().is_empty());
    let is_header = media.len() <= 200 && media.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    if parsed && is_header {
        return Ok(());
    }
    Err(invalid(
        &format!("{path}.content_type"),
        "it must be a media type, such as `text/html`",
    ))
}

/// Whether a response's header is not a site's to set. The server sets the first for the connection.
/// A proxy in front obeys the others, and would serve its own files or internal locations.
pub fn is_servers_header(name: &str) -> bool {
    const CONNECTION: [&str; 6] = [
        "connection",
        "content-length",
        "keep-alive",
        "transfer-encoding",
        "upgrade",
        "trailer",
    ];
    CONNECTION.contains(&name) || name.starts_with("x-accel-") || name == "x-sendfile"
}
