//! Files and folders that only their owner can open.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

/// Makes the folder if need be, and closes it to other accounts. On Windows, what it holds inherits that.
pub(crate) fn folder(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)?;
    #[cfg(unix)]
    return fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o700));
    #[cfg(windows)]
    return allow_only_owner(path);
}

/// An empty file in the data folder, in place of any that has that name.
pub(super) fn file(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.read(true).write(true).create(true).truncate(true).open(path)
}

#[cfg(windows)]
fn allow_only_owner(path: &Path) -> io::Result<()> {
    use windows_permissions::{
        LocalBox, SecurityDescriptor,
        constants::{SeObjectType::SE_FILE_OBJECT, SecurityInformation},
        utilities::current_process_sid,
        wrappers::SetNamedSecurityInfo,
    };
    // In SDDL: nothing is inherited from above (P), and the user has full access (FA), as to what is below (OICI).
    let descriptor: LocalBox<SecurityDescriptor> = format!("D:P(A;OICI;FA;;;{})", *current_process_sid()?).parse()?;
    // No list at all would let everyone in.
    let list = descriptor.dacl().ok_or(io::ErrorKind::InvalidData)?;
    let changed = SecurityInformation::Dacl | SecurityInformation::ProtectedDacl;
    SetNamedSecurityInfo(path, SE_FILE_OBJECT, changed, None, None, Some(list), None)
}
