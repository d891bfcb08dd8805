//! Local files, written whole or not at all, and through symbolic links.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use keelwright_model::limits::FILE_BYTES;

use crate::{Error, Refusal, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Visibility {
    Anyone,
    Owner,
}

/// Reads at most one byte more than `limit`, so that a parser can refuse an endless file.
pub(crate) fn read_bounded(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let read = || {
        let (file, most) = (File::open(path)?, limit as u64 + 1);
        let mut bytes = Vec::with_capacity(file.metadata()?.len().min(most) as usize);
        file.take(most).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    read().map_err(failed("read", path))
}

pub(crate) fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    match read_bounded(path, FILE_BYTES) {
        Ok(bytes) if bytes.len() > FILE_BYTES => {
            let (path, mebibytes) = (path.to_owned(), FILE_BYTES >> 20);
            Err(Refusal::FileTooLarge { path, mebibytes }.into())
        }
        Err(Error::File { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => {
            followed(path).map(|_| None)
        }
        read => read.map(Some),
    }
}

/// A link that leads nowhere counts: its file is out of reach, not absent.
pub(crate) fn is_present(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// The file that `path` stands for. Renaming over a link would replace the link instead.
pub(crate) fn followed(path: &Path) -> Result<PathBuf> {
    let Ok(target) = fs::read_link(path) else {
        return Ok(path.to_owned());
    };
    match fs::metadata(path) {
        Ok(found) if found.is_file() => fs::canonicalize(path),
        Ok(_) => Err(io::Error::other("it does not link to a regular file")),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
            let path = path.to_owned();
            return Err(Refusal::DanglingLink { path, target }.into());
        }
        Err(cause) => Err(cause),
    }
    .map_err(failed("write", path))
}

/// Removes a file and then, if `path` is a link to it, the link.
pub(crate) fn remove(path: &Path) -> Result<()> {
    let file = followed(path)?;
    fs::remove_file(&file).map_err(failed("write", &file))?;
    if path.is_symlink() {
        fs::remove_file(path).map_err(failed("write", path))?;
    }
    Ok(())
}

/// Takes a file away from all but its owner. One that is mounted read-only or is someone else's
/// stays as whoever provides it has set it.
pub(crate) fn make_private(path: &Path) {
    if let Ok(mode) = fs::metadata(path).map(|found| found.permissions().mode())
        && mode & 0o077 != 0
    {
        fs::set_permissions(path, Permissions::from_mode(mode & 0o700)).ok();
    }
}

/// Makes a folder that git ignores whole.
pub(crate) fn make_ignored_folder(folder: &Path) -> Result<()> {
    let ignore = folder.join(".gitignore");
    if ignore.exists() {
        return Ok(());
    }
    replace(&ignore, b"*\n", Visibility::Anyone)
}

/// Replaces a file that cannot be made again: a crash or a full disk leaves the old one.
pub(crate) fn replace_durably(path: &Path, bytes: &[u8], readers: Visibility) -> Result<()> {
    let path = &followed(path)?;
    let write = || {
        let sibling = sibling_with(path, bytes, readers)?;
        sibling.as_file().sync_all()?;
        sibling.persist(path)?;
        File::open(folder_of(path))?.sync_all()
    };
    write().map_err(failed("write", path))
}

/// As `replace_durably`, but fails if the file exists.
pub(crate) fn create_durably(path: &Path, bytes: &[u8], readers: Visibility) -> Result<()> {
    let path = &followed(path)?;
    let write = || {
        let sibling = sibling_with(path, bytes, readers)?;
        sibling.as_file().sync_all()?;
        sibling.persist_noclobber(path)?;
        File::open(folder_of(path))?.sync_all()
    };
    write().map_err(failed("write", path))
}

/// Replaces a file that can be made again, without waiting for the disk.
pub(crate) fn replace(path: &Path, bytes: &[u8], readers: Visibility) -> Result<()> {
    let path = &followed(path)?;
    let write = || {
        Ok(sibling_with(path, bytes, readers)?
            .persist(path)
            .map(drop)?)
    };
    write().map_err(failed("write", path))
}

fn sibling_with(
    path: &Path,
    bytes: &[u8],
    readers: Visibility,
) -> io::Result<tempfile::NamedTempFile> {
    let folder = folder_of(path);
    fs::create_dir_all(folder)?;
    let mode = if readers == Visibility::Owner {
        0o600
    } else {
        0o644
    };
    // What a killed run leaves behind ends like the file itself, so git ignores both or neither.
    let mut ending = OsString::from(".");
    ending.push(path.file_name().unwrap_or_default());
    let mut sibling = tempfile::Builder::new()
        .suffix(&ending)
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(folder)?;
    sibling.as_file_mut().write_all(bytes)?;
    Ok(sibling)
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

pub(crate) fn failed<'a>(action: &'static str, path: &'a Path) -> impl Fn(io::Error) -> Error + 'a {
    move |cause| Error::File {
        action,
        path: path.to_owned(),
        cause,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_replacing_a_readable_file_is_private() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/secret");
        replace(&path, b"old", Visibility::Anyone).unwrap();
        replace_durably(&path, b"new", Visibility::Owner).unwrap();
        assert_eq!(
            fs::metadata(&path).unwrap().permissions().mode() & 0o777,
            0o600
        );
        assert_eq!(fs::read(&path).unwrap(), b"new");
    }

    #[test]
    fn creating_never_overwrites_and_leaves_no_litter() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("secret");
        create_durably(&path, b"first", Visibility::Owner).unwrap();
        assert!(create_durably(&path, b"second", Visibility::Owner).is_err());
        assert_eq!(fs::read(&path).unwrap(), b"first");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
