//! Measures JSON as text, without building a tree. The text must be valid already.

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Size {
    pub bytes: usize,
    /// When pretty-printed with each member on its own line.
    pub lines: usize,
    pub depth: usize,
}

/// Each byte outside a string, with its position.
fn structure(json: &str) -> impl Iterator<Item = (usize, u8)> {
    let (bytes, mut at) = (json.as_bytes(), 0);
    std::iter::from_fn(move || {
        while *bytes.get(at)? == b'"' {
            loop {
                at += 1 + memchr::memchr2(b'"', b'\\', &bytes[at + 1..])?;
                at += 1;
                if bytes[at - 1] == b'"' {
                    break;
                }
            }
        }
        at += 1;
        Some((at - 1, bytes[at - 1]))
    })
}

pub fn compact(json: &str) -> String {
    let (mut out, mut from) = (String::with_capacity(json.len()), 0);
    for (at, _) in structure(json).filter(|(_, byte)| byte.is_ascii_whitespace()) {
        out.push_str(&json[from..at]);
        from = at + 1;
    }
    out + &json[from..]
}

/// `json` must be compact.
pub fn measure(json: &str) -> Size {
    let (mut size, mut depth) = (Size { bytes: json.len(), lines: 1, depth: 0 }, 0);
    for (at, byte) in structure(json) {
        match byte {
            b',' => size.lines += 1,
            b'[' | b'{' => {
                depth += 1;
                size.depth = size.depth.max(depth);
                size.lines += if matches!(json.as_bytes()[at + 1], b']' | b'}') { 0 } else { 2 };
            }
            b']' | b'}' => depth -= 1,
            _ => {}
        }
    }
    size
}

/// About how many values the text holds.
pub fn count_values(json: &str) -> usize {
    structure(json).filter(|(_, byte)| matches!(byte, b',' | b'[' | b'{')).count()
}
