//! Reads a response's body, within a limit.

use std::io::Read;

use bytes::Bytes;
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use reqwest::Response;
use reqwest::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, HeaderMap, HeaderValue, RANGE,
};

use crate::{Buffer, Failure};

/// Asks for the compression that [`read`] undoes. A range of a compressed body could not be undone.
pub fn accept_gzip(headers: &mut HeaderMap) {
    if !headers.contains_key(RANGE) {
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
    }
}

/// Reads a body of at most `limit` bytes, and undoes its compression. reqwest's own decoder stops
/// after the first member of a gzip stream, and so is not used.
pub async fn read(
    response: &mut Response,
    mut buffer: Buffer,
    limit: usize,
) -> Result<Bytes, Failure> {
    let length = response.content_length().unwrap_or(0);
    buffer.reserve(limit.min(length as usize));
    while let Some(chunk) = response
        .chunk()
        .await
        .map_err(|error| super::unreachable(response.url(), error))?
    {
        buffer.push(&chunk, limit)?;
    }
    let codings = response.headers().get_all(CONTENT_ENCODING).iter();
    let codings = codings.flat_map(|value| value.to_str().unwrap_or_default().split(','));
    let codings: Vec<String> = codings.map(|coding| coding.trim().to_lowercase()).collect();
    if codings.is_empty() || buffer.as_ref().is_empty() {
        return Ok(buffer.into());
    }
    response.headers_mut().remove(CONTENT_ENCODING);
    response.headers_mut().remove(CONTENT_LENGTH);
    let decode_all = move || {
        codings
            .iter()
            .rev()
            .try_fold(buffer, |coded, coding| decode(coded, coding, limit))
    };
    Ok(tokio::task::spawn_blocking(decode_all).await??.into())
}

fn decode(coded: Buffer, coding: &str, limit: usize) -> Result<Buffer, Failure> {
    let mut decoder: Box<dyn Read> = match coding {
        "gzip" | "x-gzip" => Box::new(MultiGzDecoder::new(coded.as_ref())),
        "deflate" => Box::new(ZlibDecoder::new(coded.as_ref())),
        "br" | "zstd" | "compress" => {
            let message =
                format!("The reply is compressed as `{coding}`, though only gzip was asked for.");
            return Err(Failure::upstream(message));
        }
        // `identity`, or a charset in the wrong header.
        _ => return Ok(coded),
    };
    let broken =
        |error| Failure::upstream(format!("The reply's {coding} data is broken: {error}."));
    let mut plain = coded.sibling();
    let mut chunk = vec![0; 64 << 10];
    loop {
        match decoder.read(&mut chunk).map_err(broken)? {
            0 => return Ok(plain),
            length => plain.push(&chunk[..length], limit)?,
        }
    }
}
