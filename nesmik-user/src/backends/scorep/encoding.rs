//! OTF2's numbers, records and chunks.

pub const EVENT_CHUNK_BYTES: usize = 1 << 20;
/// The most that readers take, and room for the members of a very large communicator.
pub const DEFINITION_CHUNK_BYTES: usize = 16 << 20;
pub const CHUNK_HEADER_BYTES: usize = 18;
pub const END_OF_FILE: [u8; 2] = [0x02, 0x01];
pub const UNDEFINED: u64 = u64::MAX;

/// `first` and `last` number the chunk's events.
pub fn chunk_header(first: u64, last: u64) -> Vec<u8> {
    [&[0x03, 0x42][..], &first.to_le_bytes(), &last.to_le_bytes()].concat()
}

/// The content of one record.
#[derive(Default)]
pub struct Fields(Vec<u8>);

impl Fields {
    pub fn byte(&mut self, byte: u8) -> &mut Self {
        self.0.push(byte);
        self
    }

    pub fn number(&mut self, number: u64) -> &mut Self {
        if number == UNDEFINED {
            return self.byte(0xff);
        }
        let length = 8 - number.leading_zeros() as usize / 8;
        self.byte(length as u8).0.extend_from_slice(&number.to_le_bytes()[..length]);
        self
    }

    pub fn numbers(&mut self, numbers: impl IntoIterator<Item = u64>) -> &mut Self {
        numbers.into_iter().fold(self, Self::number)
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        self.0.extend(text.bytes().filter(|&byte| byte != 0));
        self.byte(0)
    }

    /// The most that the record takes.
    pub fn size(&self) -> usize {
        self.0.len() + 10
    }

    /// Appends the record, and starts the next. The shortest events have no length.
    pub fn finish(&mut self, id: u8, has_length: bool, output: &mut Vec<u8>) {
        output.push(id);
        match u8::try_from(self.0.len()) {
            _ if !has_length => {}
            Ok(length @ ..=0xfe) => output.push(length),
            _ => output.extend([0xff].into_iter().chain((self.0.len() as u64).to_le_bytes())),
        }
        output.append(&mut self.0);
    }
}
