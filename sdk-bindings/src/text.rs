//! Small helpers for text that people and models read.

/// At most `bytes` of `text`, with a mark where it was cut.
pub fn clipped(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    format!(
        "{}…",
        &text[..text.floor_char_boundary(bytes.saturating_sub('…'.len_utf8()))]
    )
}

/// At most `bytes` of prose: whole sentences if they fill half of that, and else whole words.
pub fn abridged(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    let start = &text[..text.floor_char_boundary(bytes.saturating_sub('…'.len_utf8()))];
    let is_far = |end: &usize| *end >= bytes / 2;
    let sentence = [". ", ".\n"].map(|stop| start.rfind(stop));
    match sentence.into_iter().flatten().max().filter(is_far) {
        Some(end) => start[..=end].to_owned(),
        None => {
            let end = start.rfind(char::is_whitespace).filter(is_far);
            format!("{}…", start[..end.unwrap_or(start.len())].trim_end())
        }
    }
}

/// How many of the leading items fit in `count` items and `bytes` of JSON.
pub fn fitting<T: serde::Serialize>(items: &[T], count: usize, bytes: usize) -> usize {
    let mut used = 0usize;
    let fits = |item: &&T| {
        let size = serde_json::to_string(item).map_or(usize::MAX, |json| json.len() + 1);
        used = used.saturating_add(size);
        used <= bytes
    };
    items.iter().take(count).take_while(fits).count()
}

pub(crate) fn is_identifier(name: &str) -> bool {
    let fits = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '$');
    name.chars().all(fits) && name.starts_with(|c: char| !c.is_ascii_digit())
}

/// `text` on one line, with each run of white space or control characters as one space.
pub fn one_line(text: &str) -> String {
    let words = text
        .split(|c: char| c.is_whitespace() || c.is_control())
        .filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ")
}

/// Decodes a text file: UTF-8, or what its byte order mark says.
pub fn decode(bytes: Vec<u8>) -> Result<String, String> {
    let advice = "it is not UTF-8. Save it again as UTF-8";
    match encoding_rs::Encoding::for_bom(&bytes) {
        Some((encoding, mark)) => encoding
            .decode_without_bom_handling_and_without_replacement(&bytes[mark..])
            .map(String::from)
            .ok_or_else(|| advice.to_owned()),
        None => String::from_utf8(bytes).map_err(|error| {
            let before = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            format!(
                "at line {}, {advice}",
                memchr::memchr_iter(b'\n', before).count() + 1
            )
        }),
    }
}

/// Reads a text file of at most `limit` bytes. The error is a cause, without the path.
pub fn read(path: &std::path::Path, limit: usize) -> Result<String, String> {
    use std::io::Read;
    let file = std::fs::File::open(path).map_err(|error| error.to_string())?;
    let mut bytes = Vec::with_capacity(
        file.metadata()
            .map_or(0, |about| about.len() as usize)
            .min(limit)
            + 1,
    );
    file.take(limit as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| error.to_string())?;
    if bytes.len() > limit {
        return Err(format!("it is over the limit of {} MB", limit >> 20));
    }
    decode(bytes)
}

/// An error and its causes, on one line.
pub fn causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in
        std::iter::successors(error.source(), |error| error.source()).map(ToString::to_string)
    {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// A command line that a shell reads back as exactly these words.
pub fn command<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    shlex::Quoter::new()
        .allow_nul(true)
        .join(words)
        .unwrap_or_default()
}

/// Up to three of `known` that `typed` may have been meant as, best first.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let typed = clipped(typed, 200).to_lowercase();
    let score = |candidate: &str| {
        let candidate = candidate.to_lowercase();
        strsim::jaro_winkler(&typed, &candidate)
            .midpoint(strsim::normalized_damerau_levenshtein(&typed, &candidate))
    };
    let mut scored: Vec<_> = known
        .into_iter()
        .map(|name| (score(name), name))
        .filter(|(s, _)| *s >= 0.55)
        .collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().take(3).map(|(_, name)| name).collect()
}
