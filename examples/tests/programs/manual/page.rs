//! The manual's pages, parsed.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

pub(super) fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub(super) struct Block {
    /// What follows the opening fence.
    pub(super) info: String,
    pub(super) text: String,
}

#[derive(Default)]
pub(super) struct Page {
    /// Its path from the repository's root.
    pub(super) name: String,
    pub(super) text: String,
    pub(super) blocks: Vec<Block>,
    /// Those of its images too.
    pub(super) links: Vec<String>,
    pub(super) anchors: Vec<String>,
}

impl Page {
    pub(super) fn all() -> Vec<Self> {
        let docs = fs::read_dir(repository().join("docs")).unwrap();
        let docs = docs.map(|file| format!("docs/{}", file.unwrap().file_name().display()));
        let others = ["README.md", "CONTRIBUTING.md", "fuzz/README.md"].map(String::from);
        others
            .into_iter()
            .chain(docs)
            .filter(|name| name.ends_with(".md"))
            .map(Self::read)
            .collect()
    }

    pub(super) fn path(&self) -> PathBuf {
        repository().join(&self.name)
    }

    fn read(name: String) -> Self {
        let text = fs::read_to_string(repository().join(&name)).unwrap();
        let mut page = Self { name, ..Self::default() };
        let mut inner = String::new();
        let mut info = String::new();
        for event in Parser::new_ext(&text, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string());
                }
                Event::Start(Tag::Heading { .. }) => inner.clear(),
                Event::Start(Tag::CodeBlock(kind)) => {
                    inner.clear();
                    info = match kind {
                        CodeBlockKind::Fenced(info) => info.into_string(),
                        CodeBlockKind::Indented => String::new(),
                    };
                }
                Event::Text(part) | Event::Code(part) => inner.push_str(&part),
                Event::End(TagEnd::Heading(_)) => page.add_anchor(&inner),
                Event::End(TagEnd::CodeBlock) => {
                    page.blocks.push(Block { info: info.clone(), text: inner.clone() });
                }
                _ => {}
            }
        }
        Self { text, ..page }
    }

    /// Names it as GitHub does, which numbers the repeats.
    fn add_anchor(&mut self, heading: &str) {
        let mut stem = heading.to_lowercase().replace(' ', "-");
        stem.retain(|c| c.is_alphanumeric() || matches!(c, '-' | '_'));
        let mut names = [stem.clone()].into_iter().chain((1..).map(|n| format!("{stem}-{n}")));
        let free = names.find(|name| !self.anchors.contains(name));
        self.anchors.extend(free);
    }
}
