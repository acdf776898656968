//! AES, fed in pieces as `node:crypto` needs.

use std::cell::RefCell;

use aes::Block;
use aes::cipher::block_padding::{Padding, Pkcs7};
use aes::cipher::{
    BlockCipherDecrypt, BlockCipherEncrypt, BlockModeDecrypt, BlockModeEncrypt, KeyInit, KeyIvInit,
    StreamCipher,
};
use deno_core::{JsBuffer, ToJsBuffer, op2};
use deno_error::JsErrorBox;
use ghash::GHash;
use ghash::universal_hash::UniversalHash;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use crate::cell::hooks::collectable;
use crate::cell::ops::{Outcome, thrown};

const BLOCK: usize = 16;

/// Evaluates `$body` with `$A` as the AES that takes a key of this length.
macro_rules! with_aes {
    ($key:expr, $A:ident => $body:expr) => {
        with_aes!($key, $A => $body; 16 Aes128, 24 Aes192, 32 Aes256)
    };
    ($key:expr, $A:ident => $body:expr; $($bytes:literal $name:ident),*) => {
        match $key.len() {
            $($bytes => {
                type $A = aes::$name;
                $body
            })*
            _ => return Err("An AES key has 16, 24 or 32 bytes.".into()),
        }
    };
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Ecb,
    Cbc,
    Ctr,
    Gcm,
}

#[derive(Deserialize)]
struct Settings {
    mode: Mode,
    key: JsBuffer,
    iv: JsBuffer,
    encrypts: bool,
}

/// Changes bytes in place. A mode of blocks is given only whole ones.
type Process = Box<dyn FnMut(&mut [u8])>;

fn blocks(bytes: &mut [u8]) -> &mut [Block] {
    Block::slice_as_chunks_mut(bytes).0
}

fn process(mode: Mode, key: &[u8], iv: &[u8], encrypts: bool) -> Outcome<Process> {
    if mode != Mode::Ecb && iv.len() != BLOCK {
        return Err("The initialization vector must have 16 bytes.".into());
    }
    Ok(with_aes!(key, A => match (mode, encrypts) {
        (Mode::Ecb, true) => {
            let aes = A::new_from_slice(key)?;
            Box::new(move |bytes| aes.encrypt_blocks(blocks(bytes)))
        }
        (Mode::Ecb, false) => {
            let aes = A::new_from_slice(key)?;
            Box::new(move |bytes| aes.decrypt_blocks(blocks(bytes)))
        }
        (Mode::Cbc, true) => {
            let mut chain = cbc::Encryptor::<A>::new_from_slices(key, iv)?;
            Box::new(move |bytes| chain.encrypt_blocks(blocks(bytes)))
        }
        (Mode::Cbc, false) => {
            let mut chain = cbc::Decryptor::<A>::new_from_slices(key, iv)?;
            Box::new(move |bytes| chain.decrypt_blocks(blocks(bytes)))
        }
        (Mode::Ctr, _) => {
            let mut stream = ctr::Ctr128BE::<A>::new_from_slices(key, iv)?;
            Box::new(move |bytes| stream.apply_keystream(bytes))
        }
        (Mode::Gcm, _) => {
            let mut stream = ctr::Ctr32BE::<A>::new_from_slices(key, iv)?;
            Box::new(move |bytes| stream.apply_keystream(bytes))
        }
    }))
}

/// The tag of GCM, by NIST SP 800-38D. The crate for it fixes the IV's length, and takes no pieces.
struct Authenticator {
    key: Block,
    mask: Block,
    ciphertext: Vec<u8>,
}

impl Authenticator {
    /// Also returns the counter mode, at the place where the data starts.
    fn new(key: &[u8], iv: &[u8]) -> Outcome<(Self, Process)> {
        let mut own = Self {
            key: Block::default(),
            mask: Block::default(),
            ciphertext: Vec::new(),
        };
        process(Mode::Ecb, key, &[], true)?(&mut own.key);
        let counter = match iv.len() {
            0 => return Err("The initialization vector is empty.".into()),
            12 => [iv, &[0, 0, 0, 1]].concat(),
            _ => own.hash(&[], iv).to_vec(),
        };
        let mut stream = process(Mode::Gcm, key, &counter, true)?;
        stream(&mut own.mask);
        Ok((own, stream))
    }

    fn hash(&self, first: &[u8], second: &[u8]) -> Block {
        let mut hash = GHash::new(&self.key);
        let lengths = [first, second].map(|part| (part.len() as u64 * 8).to_be_bytes());
        for part in [first, second, lengths.as_flattened()] {
            hash.update_padded(part);
        }
        hash.finalize()
    }

    fn tag(&self, associated: &[u8]) -> Vec<u8> {
        let hash = self.hash(associated, &self.ciphertext);
        hash.iter().zip(self.mask).map(|(a, b)| a ^ b).collect()
    }
}

struct State {
    process: Process,
    encrypts: bool,
    /// In a mode of blocks, the bytes that wait for more.
    held: Option<Vec<u8>>,
    authenticator: Option<Authenticator>,
}

#[derive(Deserialize)]
struct End {
    pads: bool,
    aad: Option<JsBuffer>,
    tag: Option<JsBuffer>,
}

#[derive(Serialize)]
struct Ended {
    output: ToJsBuffer,
    tag: ToJsBuffer,
}

impl State {
    fn new(
        Settings {
            mode,
            key,
            iv,
            encrypts,
        }: Settings,
    ) -> Outcome<Self> {
        let (authenticator, process) = match mode {
            Mode::Gcm => Authenticator::new(&key, &iv).map(|(own, stream)| (Some(own), stream))?,
            _ => (None, process(mode, &key, &iv, encrypts)?),
        };
        Ok(Self {
            process,
            encrypts,
            held: matches!(mode, Mode::Ecb | Mode::Cbc).then(Vec::new),
            authenticator,
        })
    }

    fn update(&mut self, input: &[u8]) -> Vec<u8> {
        let mut output = [self.held.as_deref().unwrap_or_default(), input].concat();
        if let Some(held) = &mut self.held {
            // The last block of a ciphertext may be padding.
            let ready = output.len().saturating_sub(usize::from(!self.encrypts));
            *held = output.split_off(ready - ready % BLOCK);
        }
        (self.process)(&mut output);
        if let Some(authenticator) = &mut self.authenticator {
            authenticator
                .ciphertext
                .extend(if self.encrypts { &output } else { input });
        }
        output
    }

    fn finish(mut self, end: End) -> Outcome<Ended> {
        let output = match self.held.take() {
            Some(held) => self.last_block(held, end.pads)?,
            None => Vec::new(),
        };
        let associated = end.aad.as_deref().unwrap_or_default();
        let tag = self.authenticator.map(|own| own.tag(associated));
        if let Some(tag) = tag.as_ref().filter(|_| !self.encrypts) {
            let given = end.tag.as_deref().unwrap_or_default();
            let is_right =
                (4..=BLOCK).contains(&given.len()) && bool::from(tag[..given.len()].ct_eq(given));
            if !is_right {
                return Err("Unsupported state or unable to authenticate data".into());
            }
        }
        Ok(Ended {
            output: output.into(),
            tag: tag.filter(|_| self.encrypts).unwrap_or_default().into(),
        })
    }

    fn last_block(&mut self, mut block: Vec<u8>, pads: bool) -> Outcome<Vec<u8>> {
        if pads && self.encrypts {
            let used = block.len();
            block.resize(BLOCK, 0);
            Pkcs7::raw_pad(&mut block, used);
        }
        if block.len() != BLOCK && (pads || !block.is_empty()) {
            return Err("wrong final block length".into());
        }
        (self.process)(&mut block);
        match pads && !self.encrypts {
            true => Ok(Pkcs7::raw_unpad(&block)
                .map_err(|_| "bad decrypt")?
                .to_vec()),
            false => Ok(block),
        }
    }
}

struct Cipher(RefCell<Option<State>>);
collectable!(Cipher);

fn finished() -> JsErrorBox {
    thrown("The cipher has been finished.")
}

#[op2]
#[cppgc]
pub fn op_cipher_new(#[serde] settings: Settings) -> Result<Cipher, JsErrorBox> {
    Ok(Cipher(Some(State::new(settings).map_err(thrown)?).into()))
}

#[op2]
#[buffer]
pub fn op_cipher_update(
    #[cppgc] cipher: &Cipher,
    #[buffer] input: &[u8],
) -> Result<Vec<u8>, JsErrorBox> {
    Ok(cipher
        .0
        .borrow_mut()
        .as_mut()
        .ok_or_else(finished)?
        .update(input))
}

#[op2]
#[serde]
pub fn op_cipher_finish(#[cppgc] cipher: &Cipher, #[serde] end: End) -> Result<Ended, JsErrorBox> {
    cipher
        .0
        .take()
        .ok_or_else(finished)?
        .finish(end)
        .map_err(thrown)
}

fn wrap(key: &[u8], data: &[u8], wraps: bool) -> Outcome<Vec<u8>> {
    let mut output = vec![0; data.len() + aes_kw::IV_LEN];
    let written = with_aes!(key, A => {
        let wrapper = aes_kw::AesKw::<A>::new_from_slice(key)?;
        if wraps { wrapper.wrap_key(data, &mut output) } else { wrapper.unwrap_key(data, &mut output) }
    });
    Ok(written?.to_vec())
}

#[op2]
#[buffer]
pub fn op_key_wrap(
    #[buffer] key: &[u8],
    #[buffer] data: &[u8],
    wraps: bool,
) -> Result<Vec<u8>, JsErrorBox> {
    wrap(key, data, wraps).map_err(thrown)
}
