//! Tables as spreadsheets save them. What could be read in two ways is an error.

use std::collections::HashSet;

use csv::{ReaderBuilder, StringRecord, Terminator, WriterBuilder};
use deno_core::op2;
use deno_error::JsErrorBox;
use serde::Deserialize;

use crate::cell::ops::{Outcome, thrown};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// How many rows show the delimiter, and the table's width.
const SAMPLE_ROWS: usize = 50;
/// Read after the text. It is a row of its own unless a quote was left open.
const END_MARK: &str = "\u{10ffff}";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    delimiter: Option<char>,
    /// Whether the first row names the columns.
    header: Option<bool>,
    /// How many lines come before the table.
    skip: Option<usize>,
}

fn byte_of(delimiter: char) -> Outcome<u8> {
    match delimiter.is_ascii() {
        true => Ok(delimiter as u8),
        false => Err("`delimiter` must be one ASCII character.".into()),
    }
}

fn records(text: &str, delimiter: u8) -> impl Iterator<Item = StringRecord> {
    let mut builder = ReaderBuilder::new();
    builder
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter);
    // Reading valid UTF-8 from memory cannot fail.
    builder
        .from_reader(text.as_bytes())
        .into_records()
        .flatten()
}

/// The number of cells up to the last that has something in it.
fn filled(record: &StringRecord) -> usize {
    record.len()
        - record
            .iter()
            .rev()
            .take_while(|cell| cell.trim().is_empty())
            .count()
}

/// How well `delimiter` explains the first rows: how many have the header's width, and that width.
fn fit(text: &str, delimiter: u8) -> (usize, usize) {
    let sample = records(text, delimiter).take(SAMPLE_ROWS);
    let widths: Vec<_> = sample
        .map(|record| record.len())
        .skip_while(|&width| width < 2)
        .collect();
    let width = widths.first().copied().unwrap_or_default();
    (
        widths.iter().filter(|&&other| other == width).count(),
        width,
    )
}

fn find_delimiter(text: &str) -> Outcome<u8> {
    let mut fits = DELIMITERS.map(|delimiter| (fit(text, delimiter), delimiter));
    fits.sort_by_key(|&(fit, _)| std::cmp::Reverse(fit));
    let [(best, first), (next, second), ..] = fits;
    if best == next && best.0 > 0 {
        let [first, second] = [first, second].map(char::from);
        return Err(format!(
            "The cells could be split at {first:?} or at {second:?}. Pass {{ delimiter }}."
        )
        .into());
    }
    Ok(first)
}

fn line_of(record: &StringRecord) -> u64 {
    record.position().map_or(0, csv::Position::line)
}

/// How many rows at the top are titles: text in the first cell alone, above a wider table.
fn count_titles(rows: &[StringRecord]) -> Outcome<usize> {
    let titles = rows.iter().take_while(|row| filled(row) == 1).count();
    let (Some(header), Some(last_title)) = (rows.get(titles), rows[..titles].last()) else {
        return Ok(0);
    };
    let is_set_apart = line_of(header) > line_of(last_title) + 1;
    let table = &rows[titles..];
    let is_table = 2 * table.iter().filter(|row| filled(row) > 1).count() > table.len();
    match is_table && (is_set_apart || filled(header) > 2) {
        true => Ok(titles),
        false => Err(format!(
            "Line {} has more cells than those above it, which may be titles. Pass {{ skip }} with \
             the number of lines above the header, or the right {{ delimiter }}.",
            line_of(header)
        )
        .into()),
    }
}

/// A column without a name gets its number, and a name that comes again gets a count.
fn names_of(header: &StringRecord, width: usize) -> Vec<String> {
    let given = || header.iter().map(str::trim);
    let mut taken = HashSet::new();
    let name = |(index, cell): (usize, &str)| {
        let stem = match cell {
            "" => format!("column_{}", index + 1),
            name => name.to_owned(),
        };
        let numbered = (2..).map(|count| format!("{stem}_{count}"));
        let mut choices = std::iter::once(stem.clone())
            .chain(numbered.filter(|name| given().all(|own| own != name)));
        choices
            .find(|name| taken.insert(name.clone()))
            .unwrap_or_default()
    };
    given().enumerate().take(width).map(name).collect()
}

/// Where the header is typed as `a, b`, the space after each delimiter is no part of a cell.
fn drop_typed_spaces(rows: &mut [StringRecord]) -> Outcome<()> {
    let is_spaced = |header: &StringRecord| {
        header.len() > 1 && header.iter().skip(1).all(|cell| cell.starts_with(' '))
    };
    if !rows.first().is_some_and(is_spaced) {
        return Ok(());
    }
    for row in rows {
        if row.iter().any(|cell| cell.starts_with(" \"")) {
            let line = line_of(row);
            return Err(format!(
                "Line {line} has a space between a delimiter and a quote. Take such spaces out."
            )
            .into());
        }
        let position = row.position().cloned();
        *row = row
            .iter()
            .map(|cell| cell.strip_prefix(' ').unwrap_or(cell))
            .collect();
        row.set_position(position);
    }
    Ok(())
}

/// The rows, all of one width. With a header, the first holds the columns' names.
fn parse(text: &str, options: &Options) -> Outcome<Vec<Vec<String>>> {
    let text = text.trim_start_matches('\u{feff}');
    // Excel's way to name the delimiter.
    let named = text
        .strip_prefix("sep=")
        .and_then(|rest| rest.chars().next());
    let skipped = options.skip.unwrap_or(0).max(usize::from(named.is_some()));
    let start: usize = text.split_inclusive('\n').take(skipped).map(str::len).sum();
    // Empty lines stand for the skipped ones, so that an error has the right line.
    let text = format!("{}{}", "\n".repeat(skipped.min(start)), &text[start..]);
    let delimiter = options
        .delimiter
        .or(named)
        .map_or_else(|| find_delimiter(&text), byte_of)?;

    let text = format!("{text}\n{END_MARK}");
    let mut rows: Vec<_> = records(&text, delimiter)
        .filter(|row| filled(row) > 0)
        .collect();
    if let Some(last) = rows.pop().filter(|last| last.as_slice() != END_MARK) {
        return Err(format!(
            "A quote that opens in the row at line {} is never closed.",
            line_of(&last)
        )
        .into());
    }
    let has_header = options.header != Some(false);
    if has_header && options.skip.is_none() {
        rows.drain(..count_titles(&rows)?);
    }
    drop_typed_spaces(&mut rows)?;
    let width = rows.iter().map(filled).max().unwrap_or_default();
    let cells = |row: &StringRecord| {
        (0..width)
            .map(|at| row.get(at).unwrap_or_default().to_owned())
            .collect()
    };
    let mut table: Vec<Vec<String>> = rows.iter().map(cells).collect();
    if let Some(header) = rows.first().filter(|_| has_header) {
        if let Some(long) = rows.iter().find(|row| filled(row) > header.len()) {
            let (line, cells, columns) = (line_of(long), filled(long), header.len());
            return Err(format!("Line {line} has {cells} cells, and the header {columns}. For arrays, pass {{ header: false }}.").into());
        }
        if options.skip.is_none() && filled(header) < width {
            let line = line_of(header);
            return Err(format!("Line {line} leaves the last columns unnamed, so it may not be the header. Pass {{ skip }} with the number of lines above the header, even if that is 0.").into());
        }
        table[0] = names_of(header, width);
    }
    Ok(table)
}

/// Returns JSON, which V8 reads faster than it takes values one by one.
#[op2]
#[string]
pub fn op_csv_parse(#[string] text: &str, #[serde] options: Options) -> Result<String, JsErrorBox> {
    serde_json::to_string(&parse(text, &options).map_err(thrown)?).map_err(thrown)
}

fn write(rows: &str, delimiter: char) -> Outcome<String> {
    let mut builder = WriterBuilder::new();
    builder
        .flexible(true)
        .terminator(Terminator::CRLF)
        .delimiter(byte_of(delimiter)?);
    let mut writer = builder.from_writer(Vec::new());
    for row in serde_json::from_str::<Vec<Vec<String>>>(rows)? {
        writer.write_record(row)?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// `rows` is JSON.
#[op2]
#[string]
pub fn op_csv_write(#[string] rows: &str, #[serde] delimiter: char) -> Result<String, JsErrorBox> {
    write(rows, delimiter).map_err(thrown)
}
