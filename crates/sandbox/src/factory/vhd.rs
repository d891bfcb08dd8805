//! A stand-in disk image: the smallest fixed VHD, whose first line says where it came from.

const DISK_SIZE: usize = 1 << 20;
const FOOTER_SIZE: usize = 512;
pub(crate) const SIZE: u64 = (DISK_SIZE + FOOTER_SIZE) as u64;
pub(crate) const COOKIE: &[u8] = b"conectix";
const FIXED_DISK: u32 = 2;
const MARK: &str = "keelwright-sandbox-image ";

pub(crate) fn of(url: &str) -> Vec<u8> {
    let mut image = format!("{MARK}{url}\n").into_bytes();
    image.resize(DISK_SIZE, 0);
    image.extend(footer());
    image
}

/// The URL in an image's first line.
pub(crate) fn source(image: &[u8]) -> Option<String> {
    let line = image
        .strip_prefix(MARK.as_bytes())?
        .split(|byte| *byte == b'\n')
        .next()?;
    String::from_utf8(line.to_vec()).ok()
}

fn footer() -> Vec<u8> {
    let size = (DISK_SIZE as u64).to_be_bytes();
    let features_and_version = [0, 0, 0, 2, 0, 1, 0, 0];
    let no_data_offset = [0xff; 8];
    let time_and_creator = [0; 16];
    let geometry = [0, 30, 4, 17];
    let fields: [&[u8]; 8] = [
        COOKIE,
        &features_and_version,
        &no_data_offset,
        &time_and_creator,
        &size,
        &size,
        &geometry,
        &FIXED_DISK.to_be_bytes(),
    ];
    let mut footer = fields.concat();
    let checksum = !footer.iter().map(|byte| u32::from(*byte)).sum::<u32>();
    footer.extend(checksum.to_be_bytes());
    footer.resize(FOOTER_SIZE, 0);
    footer
}
