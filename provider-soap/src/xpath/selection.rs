//! The evaluation of paths, filters and unions. A node-set is in document order, without repeats.

use super::axes::Axis;
use super::budget::Metered;
use super::evaluation::{Evaluator, Focus};
use super::syntax::{Expr, NodeTest, Selection, Step};
use super::tree::{Item, Kind, Part};

/// A sort takes a unit for each node, and one more for each this many levels of halving.
const SORT_LEVELS_PER_UNIT: u32 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    All,
    /// Only whether the set is empty, so the search may stop at any node.
    Any,
}

impl<'a> Evaluator<'a> {
    pub(super) fn select(&self, selection: &'a Selection, context: Item) -> Metered<Vec<Item>> {
        self.search(selection, context, Need::All)
    }

    pub(super) fn exists(&self, selection: &'a Selection, context: Item) -> Metered<bool> {
        Ok(!self.search(selection, context, Need::Any)?.is_empty())
    }

    fn search(&self, selection: &'a Selection, context: Item, need: Need) -> Metered<Vec<Item>> {
        self.budget.charge(1)?;
        match selection {
            Selection::Nothing => Ok(Vec::new()),
            Selection::Root => Ok(vec![Item::ROOT]),
            Selection::Context => Ok(vec![context]),
            Selection::Union(members) => {
                let mut items = Vec::new();
                for member in members {
                    items.append(&mut self.search(member, context, need)?);
                    if need == Need::Any && !items.is_empty() {
                        break;
                    }
                }
                self.in_document_order(items)
            }
            Selection::Filter(source, predicates) => {
                let mut items = self.select(source, context)?;
                self.filter(&mut items, 0, predicates)?;
                Ok(items)
            }
            Selection::Path(start, steps) => {
                let mut items = self.select(start, context)?;
                for (at, step) in steps.iter().enumerate() {
                    if items.is_empty() {
                        break;
                    }
                    let need = if at + 1 == steps.len() { need } else { Need::All };
                    items = self.step(step, &items, need)?;
                }
                Ok(items)
            }
        }
    }

    fn step(&self, step: &'a Step, origins: &[Item], need: Need) -> Metered<Vec<Item>> {
        let enough = match step.positional.first() {
            Some(&Expr::Number(position)) => position as usize,
            None if need == Need::Any => 1,
            _ => usize::MAX,
        };
        let takes_subtrees = matches!(step.axis, Axis::Descendant | Axis::DescendantOrSelf)
            && step.positional.is_empty();
        let (mut found, mut searched_until) = (Vec::new(), 0);
        for &origin in origins {
            self.budget.charge(1)?;
            if takes_subtrees && origin.part == Part::Whole {
                if origin.node < searched_until {
                    continue;
                }
                searched_until = self.tree.end(origin);
            }
            let start = found.len();
            self.gather(step, origin, enough, &mut found)?;
            self.filter(&mut found, start, &step.positional)?;
            if step.axis.is_reverse() {
                found[start..].reverse();
            }
            if need == Need::Any && !found.is_empty() {
                break;
            }
        }
        if origins.len() == 1 { Ok(found) } else { self.in_document_order(found) }
    }

    /// Adds the nodes on the axis that pass the test and the conditions, until there are `enough`.
    fn gather(
        &self,
        step: &'a Step,
        origin: Item,
        mut enough: usize,
        found: &mut Vec<Item>,
    ) -> Metered<()> {
        'walk: for item in step.axis.walk(self.tree, origin) {
            self.budget.charge(1)?;
            let Some(item) = item else { continue };
            if !self.passes_test(step, item)? {
                continue;
            }
            for condition in &step.conditions {
                if !self.boolean(condition, Focus::on(item))? {
                    continue 'walk;
                }
            }
            found.push(item);
            if enough <= 1 {
                break;
            }
            enough -= 1;
        }
        Ok(())
    }

    fn passes_test(&self, step: &Step, item: Item) -> Metered<bool> {
        let Some(kind) = self.tree.kind(item) else { return Ok(false) };
        let fits = |wanted: Option<&str>, actual| {
            wanted.map_or(Ok(true), |wanted| self.budget.equal(wanted, actual))
        };
        Ok(match &step.test {
            NodeTest::Node => true,
            NodeTest::Text => kind == Kind::Text,
            NodeTest::Comment => kind == Kind::Comment,
            NodeTest::Instruction(target) => {
                kind == Kind::Instruction && fits(target.as_deref(), self.tree.local_name(item))?
            }
            NodeTest::Name { namespace, local } => {
                kind == step.axis.principal_kind()
                    && fits(local.as_deref(), self.tree.local_name(item))?
                    && fits(namespace.as_deref(), self.tree.namespace_uri(item))?
            }
        })
    }

    /// Applies the predicates to the items from `start` on, whose order gives their positions.
    fn filter(&self, items: &mut Vec<Item>, start: usize, predicates: &'a [Expr]) -> Metered<()> {
        for predicate in predicates {
            let (size, mut kept) = (items.len() - start, start);
            if size == 0 {
                break;
            }
            for position in 1..=size {
                let focus = Focus { item: items[start + position - 1], position, size };
                let passes = if predicate.is_number() {
                    self.number(predicate, focus)? == position as f64
                } else {
                    self.boolean(predicate, focus)?
                };
                if passes {
                    items[kept] = focus.item;
                    kept += 1;
                }
            }
            items.truncate(kept);
        }
        Ok(())
    }

    fn in_document_order(&self, mut items: Vec<Item>) -> Metered<Vec<Item>> {
        self.budget.charge(items.len())?;
        if !items.is_sorted() {
            let units_per_node = 1 + items.len().ilog2() / SORT_LEVELS_PER_UNIT;
            self.budget.charge(items.len().saturating_mul(units_per_node as usize))?;
            items.sort_unstable();
        }
        items.dedup();
        Ok(items)
    }
}
