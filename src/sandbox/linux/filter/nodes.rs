//! The numbers by which the kernel knows the filter's files.

use std::{
    collections::HashMap,
    fs::{File, Metadata},
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use fuser::{Errno, INodeNo};

use crate::sandbox::stamp::FileId;

pub(super) struct Node {
    pub path: PathBuf,
    /// A file that is replaced gets a new node, so that whoever has the old one open reads on. A folder is its path.
    pub file: Option<FileId>,
    /// While it is open it may have no name.
    open: Vec<Weak<File>>,
    lookups: u64,
}

impl Node {
    pub fn open_file(&self) -> Option<Arc<File>> {
        self.open.iter().find_map(Weak::upgrade)
    }

    pub fn is(&self, found: &Metadata) -> bool {
        self.file == identity(found)
    }
}

fn identity(found: &Metadata) -> Option<FileId> {
    (!found.is_dir()).then(|| FileId::new(found))
}

pub(super) struct Nodes {
    by_number: HashMap<INodeNo, Node>,
    by_path: HashMap<PathBuf, INodeNo>,
    last: u64,
}

impl Nodes {
    pub fn new() -> Self {
        let root = Node { path: PathBuf::new(), file: None, open: Vec::new(), lookups: 1 };
        Self { by_number: HashMap::from([(INodeNo::ROOT, root)]), by_path: HashMap::new(), last: INodeNo::ROOT.0 }
    }

    pub fn get(&self, number: INodeNo) -> Result<&Node, Errno> {
        self.by_number.get(&number).ok_or(Errno::ESTALE)
    }

    /// Counts one lookup of what is at `path`.
    pub fn look_up(&mut self, path: PathBuf, found: &Metadata) -> INodeNo {
        let known = self.by_path.get(&path).and_then(|number| Some((*number, self.by_number.get_mut(number)?)));
        if let Some((number, node)) = known.filter(|(_, node)| node.is(found)) {
            node.lookups += 1;
            return number;
        }
        self.last += 1;
        let number = INodeNo(self.last);
        self.by_path.insert(path.clone(), number);
        self.by_number.insert(number, Node { path, file: identity(found), open: Vec::new(), lookups: 1 });
        number
    }

    pub fn forget(&mut self, number: INodeNo, lookups: u64) {
        let Some(node) = self.by_number.get_mut(&number) else { return };
        node.lookups = node.lookups.saturating_sub(lookups);
        if node.lookups == 0 {
            if self.by_path.get(&node.path) == Some(&number) {
                self.by_path.remove(&node.path);
            }
            self.by_number.remove(&number);
        }
    }

    pub fn opened(&mut self, number: INodeNo, file: &Arc<File>) {
        if let Some(node) = self.by_number.get_mut(&number) {
            node.open.retain(|file| file.strong_count() > 0);
            node.open.push(Arc::downgrade(file));
        }
    }

    pub fn removed(&mut self, path: &Path) {
        self.by_path.remove(path);
    }

    pub fn renamed(&mut self, from: &Path, to: &Path) {
        self.removed(to);
        let is_file =
            self.by_path.get(from).and_then(|number| self.by_number.get(number)).is_some_and(|it| it.file.is_some());
        let moved: Vec<_> = match is_file {
            true => self.by_path.remove_entry(from).into_iter().collect(),
            false => self.by_path.extract_if(|path, _| path.starts_with(from)).collect(),
        };
        for (old, number) in moved {
            let (Some(node), Ok(rest)) = (self.by_number.get_mut(&number), old.strip_prefix(from)) else { continue };
            node.path = to.components().chain(rest.components()).collect();
            self.by_path.insert(node.path.clone(), number);
        }
    }
}
