//! Holds the manual to the code. Its Rust runs as doctests, and `jms-cli` runs its commands.

mod links;
mod page;
mod settings;

use self::page::Page;

#[test]
fn every_rust_block_is_compiled() {
    let doctests = include_str!("../../../src/lib.rs");
    for page in Page::all() {
        let mut rust = Vec::new();
        for block in &page.blocks {
            assert!(!block.info.is_empty(), "{}: a block has no language", page.name);
            assert!(!block.info.contains("ignore"), "{}: a block is ignored", page.name);
            rust.extend(block.info.starts_with("rust").then_some(block));
        }
        if page.name == "README.md" {
            assert_eq!(rust.len(), 1, "only the README's first program is run, as `hello`");
        } else {
            let is_listed = doctests.contains(&format!("include_str!(\"../../{}\")", page.name));
            assert!(rust.is_empty() || is_listed, "list {} in examples/src/lib.rs", page.name);
        }
    }
}
