//! Deflate, gzip and Brotli, a step at a time. `js/codec.js` takes the steps.

use std::cell::RefCell;

use brotli::enc::StandardAlloc;
use brotli::enc::encode::{
    BrotliEncoderOperation, BrotliEncoderParameter, BrotliEncoderStateStruct,
};
use brotli::{BrotliDecompressStream, BrotliResult, BrotliState};
use deno_core::{JsBuffer, OpDecl, op2};
use deno_error::JsErrorBox;
use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress, Status};
use serde::{Deserialize, Serialize};

use super::hooks::collectable;
use super::ops::{Outcome, thrown};

pub const OPS: &[OpDecl] = &[op_codec_new(), op_codec_step(), op_crc32()];

const WINDOW_BITS: u8 = 15;
/// Brotli's own default takes a hundred times as long, for a tenth less.
const BROTLI_LEVEL: u32 = 6;

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
enum Format {
    Deflate,
    DeflateRaw,
    Gzip,
    Brotli,
}

#[derive(Deserialize)]
struct Settings {
    format: Format,
    decodes: bool,
    level: Option<u32>,
    dictionary: Option<JsBuffer>,
}

/// In the order of `Flush` in `js/codec.js`.
const FLUSHES: [(FlushCompress, BrotliEncoderOperation); 3] = [
    (
        FlushCompress::None,
        BrotliEncoderOperation::BROTLI_OPERATION_PROCESS,
    ),
    (
        FlushCompress::Sync,
        BrotliEncoderOperation::BROTLI_OPERATION_FLUSH,
    ),
    (
        FlushCompress::Finish,
        BrotliEncoderOperation::BROTLI_OPERATION_FINISH,
    ),
];

enum State {
    Deflate(Compress),
    /// With the dictionary, until the data asks for it.
    Inflate(Decompress, Option<Vec<u8>>),
    Brotli(Box<BrotliEncoderStateStruct<StandardAlloc>>),
    Unbrotli(Box<BrotliState<StandardAlloc, StandardAlloc, StandardAlloc>>),
}

struct Codec(RefCell<State>);
collectable!(Codec);

#[derive(Default, Serialize)]
struct Step {
    read: usize,
    written: usize,
    ended: bool,
}

impl State {
    fn new(
        Settings {
            format,
            decodes,
            level,
            dictionary,
        }: Settings,
    ) -> Outcome<Self> {
        let mut dictionary = dictionary.map(|bytes| bytes.to_vec());
        let allocator = StandardAlloc::default;
        Ok(match (&format, decodes) {
            (Format::Brotli, true) => {
                Self::Unbrotli(BrotliState::new(allocator(), allocator(), allocator()).into())
            }
            (Format::Brotli, false) => {
                let mut state = Box::new(BrotliEncoderStateStruct::new(allocator()));
                state.set_parameter(
                    BrotliEncoderParameter::BROTLI_PARAM_QUALITY,
                    level.unwrap_or(BROTLI_LEVEL),
                );
                Self::Brotli(state)
            }
            (Format::Gzip, true) => Self::Inflate(Decompress::new_gzip(WINDOW_BITS), None),
            (_, true) => {
                let mut state = Decompress::new(format == Format::Deflate);
                if let Some(bytes) = dictionary.take_if(|_| format == Format::DeflateRaw) {
                    state.set_dictionary(&bytes)?;
                }
                Self::Inflate(state, dictionary)
            }
            (_, false) => {
                let level = match level {
                    Some(10..) => return Err("`level` must be from 0 to 9.".into()),
                    level => level.map_or_else(Compression::default, Compression::new),
                };
                let mut state = match format {
                    Format::Gzip => Compress::new_gzip(level, WINDOW_BITS),
                    _ => Compress::new(level, format == Format::Deflate),
                };
                if let Some(bytes) = dictionary {
                    state.set_dictionary(&bytes)?;
                }
                Self::Deflate(state)
            }
        })
    }

    fn step(&mut self, input: &[u8], output: &mut [u8], flush: usize) -> Outcome<Step> {
        let (flush, operation) = FLUSHES[flush];
        let mut step = Step::default();
        let mut unread = input.len();
        let mut room = output.len();
        match self {
            Self::Deflate(state) => {
                let before = (state.total_in(), state.total_out());
                step.ended = state.compress(input, output, flush)? == Status::StreamEnd;
                step.read = (state.total_in() - before.0) as usize;
                step.written = (state.total_out() - before.1) as usize;
            }
            Self::Inflate(state, dictionary) => {
                let before = (state.total_in(), state.total_out());
                match state.decompress(input, output, FlushDecompress::None) {
                    Ok(status) => step.ended = status == Status::StreamEnd,
                    Err(error) => {
                        match dictionary.take_if(|_| error.needs_dictionary().is_some()) {
                            Some(bytes) => drop(state.set_dictionary(&bytes)?),
                            None => {
                                return Err(error
                                    .message()
                                    .unwrap_or("invalid compressed data")
                                    .into());
                            }
                        }
                    }
                }
                step.read = (state.total_in() - before.0) as usize;
                step.written = (state.total_out() - before.1) as usize;
            }
            Self::Brotli(state) => {
                let Step { read, written, .. } = &mut step;
                let is_sound = state.compress_stream(
                    operation,
                    &mut unread,
                    input,
                    read,
                    &mut room,
                    output,
                    written,
                    &mut None,
                    &mut |_, _, _, _| (),
                );
                if !is_sound {
                    return Err("Brotli failed".into());
                }
                step.ended = state.is_finished();
            }
            Self::Unbrotli(state) => {
                let Step { read, written, .. } = &mut step;
                match BrotliDecompressStream(
                    &mut unread,
                    read,
                    input,
                    &mut room,
                    written,
                    output,
                    &mut 0,
                    state,
                ) {
                    BrotliResult::ResultFailure => return Err("invalid Brotli data".into()),
                    result => step.ended = matches!(result, BrotliResult::ResultSuccess),
                }
            }
        }
        Ok(step)
    }
}

#[op2]
#[cppgc]
fn op_codec_new(#[serde] settings: Settings) -> Result<Codec, JsErrorBox> {
    Ok(Codec(State::new(settings).map_err(thrown)?.into()))
}

#[op2]
#[serde]
fn op_codec_step(
    #[cppgc] codec: &Codec,
    #[buffer] input: &[u8],
    #[buffer] output: &mut [u8],
    flush: u8,
) -> Result<Step, JsErrorBox> {
    codec
        .0
        .borrow_mut()
        .step(input, output, flush.into())
        .map_err(thrown)
}

#[op2(fast)]
fn op_crc32(#[buffer] data: &[u8], start: u32) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(start);
    hasher.update(data);
    hasher.finalize()
}
