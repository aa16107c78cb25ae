//! Reads numbers and strings in a file's byte order, and says what is wrong where it cannot.

use bytes::Buf;

use crate::error::Error;

/// Why a part of a file could not be used. Whoever knows the offset makes an [`Error`] of it.
#[derive(Debug)]
pub enum Fault {
    Damage(&'static str),
    Other(Box<Error>),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Other(error.into())
    }
}

pub type Parsed<T> = Result<T, Fault>;

const TOO_SHORT: Fault = Fault::Damage("a record or section is shorter than its contents");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByteOrder {
    Little,
    Big,
}

impl ByteOrder {
    pub const NATIVE: Self = if cfg!(target_endian = "big") { Self::Big } else { Self::Little };

    pub const fn read(self, rest: &[u8]) -> Cursor<'_> {
        Cursor { rest, order: self }
    }

    #[inline]
    pub const fn word(self, bytes: [u8; 8]) -> u64 {
        match self {
            Self::Little => u64::from_le_bytes(bytes),
            Self::Big => u64::from_be_bytes(bytes),
        }
    }

    /// The two numbers that were read as `word`, in the order of the file.
    #[inline]
    #[expect(clippy::cast_possible_truncation, reason = "both halves are kept")]
    pub const fn halves(self, word: u64) -> [u32; 2] {
        let (low, high) = (word as u32, (word >> 32) as u32);
        match self {
            Self::Little => [low, high],
            Self::Big => [high, low],
        }
    }
}

#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    pub rest: &'a [u8],
    pub order: ByteOrder,
}

macro_rules! number {
    ($type:ident, $little:ident, $big:ident) => {
        #[inline]
        pub fn $type(&mut self) -> Parsed<$type> {
            match self.order {
                ByteOrder::Little => self.rest.$little(),
                ByteOrder::Big => self.rest.$big(),
            }
            .map_err(|_| TOO_SHORT)
        }
    };
}

impl<'a> Cursor<'a> {
    number!(u16, try_get_u16_le, try_get_u16);
    number!(u32, try_get_u32_le, try_get_u32);
    number!(u64, try_get_u64_le, try_get_u64);

    #[inline]
    pub fn take(&mut self, bytes: u64) -> Parsed<Self> {
        match usize::try_from(bytes).ok().and_then(|bytes| self.rest.split_off(..bytes)) {
            Some(taken) => Ok(self.order.read(taken)),
            None => Err(TOO_SHORT),
        }
    }

    #[inline]
    pub fn take_words(&mut self, words: u64) -> Parsed<Self> {
        self.take(words.saturating_mul(8))
    }

    /// The word that is `index` words ahead.
    #[inline]
    pub fn word(mut self, index: u64) -> Parsed<u64> {
        self.take_words(index)?;
        self.u64()
    }

    /// The same from the end, where 1 is the last.
    pub fn word_from_end(mut self, index: u64) -> Parsed<u64> {
        self.take((self.rest.len() as u64).checked_sub(8 * index).ok_or(TOO_SHORT)?)?;
        self.u64()
    }

    pub fn words(mut self) -> impl Iterator<Item = u64> {
        std::iter::from_fn(move || self.u64().ok())
    }

    pub fn until_nul(self) -> &'a [u8] {
        self.rest.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    pub fn text(self) -> String {
        String::from_utf8_lossy(self.until_nul()).into()
    }

    /// A string that follows its padded length.
    pub fn string(&mut self) -> Parsed<String> {
        let length = self.u32()?;
        Ok(self.take(length.into())?.text())
    }
}
