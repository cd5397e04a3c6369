//! The API server as a datastore. `calico::crd` says which object stands for which key.

use std::rc::Rc;

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::Value;

use crate::calico::crd::{self, CustomKind, Listing};
use crate::datastore::{Backend, Entry, Epoch, Range, Write};
use crate::kubernetes::{Kind, Kubernetes, Page, Query};
use crate::remote::Fault;

const PAGE: usize = 1000;
/// How many requests are on their way at once.
const SIDE_BY_SIDE: usize = 64;

pub struct Objects(pub Rc<Kubernetes>);

impl Objects {
    /// Visits the objects from `page` on, for as long as `visit` wants more.
    fn follow(
        &self,
        query: &Query,
        mut page: Option<Page<Value>>,
        mut visit: impl FnMut(Entry) -> bool,
    ) -> Result<(), Fault> {
        loop {
            let Some(found) = page else {
                return absent(query.kind);
            };
            let (next, objects) = (found.next(), found.items.into_iter().flatten());
            let mut entries = objects.filter_map(|object| crd::entry(query.kind, object));
            if !entries.all(&mut visit) || next.is_none() {
                return Ok(());
            }
            page = self.0.page(query, next.as_deref())?;
        }
    }

    /// Older servers, and others' CRDs, select custom resources by no field but the name.
    fn first_pages(&self, queries: &mut [Query]) -> Result<Vec<Option<Page<Value>>>, Fault> {
        match self.0.first_pages(queries) {
            Err(Fault::Rejected(why)) if why.contains("field label not supported") => {
                for query in &mut *queries {
                    query.fields.take_if(|fields| fields.starts_with("spec."));
                }
                self.0.first_pages(queries)
            }
            pages => pages,
        }
    }
}

/// Only a kind that earlier releases lack has no objects where it has no CRD.
fn absent(kind: Kind) -> Result<(), Fault> {
    match CustomKind::of(kind) {
        Some(custom) if !custom.is_universal() => Ok(()),
        custom => Err(Fault::NoSuchKind(
            custom.map_or(kind.plural.into(), CustomKind::full_name),
        )),
    }
}

impl Backend for Objects {
    /// Kubernetes does not tell its etcd cluster from another.
    fn epoch(&self) -> Result<Epoch, Fault> {
        let any = Query::of(&Kind::of::<ConfigMap>().named("calico-charm"));
        let revision = self
            .0
            .page::<Value>(&any, None)?
            .and_then(|page| page.revision());
        let revision = revision.ok_or(Fault::Rejected("it gives a list no version".into()))?;
        Ok(Epoch {
            cluster: 0,
            revision,
        })
    }

    fn ranges(&self, ranges: &[Range]) -> Result<Vec<Vec<Entry>>, Fault> {
        let (mut queries, mut purposes) = (Vec::new(), Vec::new());
        for (place, range) in ranges.iter().enumerate() {
            for Listing { query, is_ordered } in crd::listings(range) {
                let wanted = if is_ordered { range.limit } else { usize::MAX };
                queries.push(Query {
                    limit: wanted.min(PAGE),
                    at: range.at,
                    ..query
                });
                purposes.push((place, wanted));
            }
        }
        let mut pages = Vec::new();
        for some in queries.chunks_mut(SIDE_BY_SIDE) {
            pages.extend(self.first_pages(some)?);
        }
        let mut found = vec![Vec::new(); ranges.len()];
        for ((query, page), (place, mut wanted)) in queries.iter().zip(pages).zip(purposes) {
            self.follow(query, page, |entry| {
                if ranges[place].holds(&entry.key) {
                    wanted = wanted.saturating_sub(1);
                    found[place].push(entry);
                }
                wanted > 0
            })?;
        }
        for (entries, range) in found.iter_mut().zip(ranges) {
            entries.sort_by(|a: &Entry, b| a.key.cmp(&b.key));
            entries.truncate(range.limit);
        }
        Ok(found)
    }

    fn scan(
        &self,
        prefix: &str,
        at: Option<i64>,
        visit: &mut dyn FnMut(Entry),
    ) -> Result<(), Fault> {
        let range = Range::under(prefix, PAGE);
        let query = |listing: Listing| Query {
            limit: PAGE,
            at,
            ..listing.query
        };
        let mut queries = Vec::from_iter(crd::listings(&range).into_iter().map(query));
        let pages = self.first_pages(&mut queries)?;
        queries.iter().zip(pages).try_for_each(|(query, page)| {
            self.follow(query, page, |entry| {
                if range.holds(&entry.key) {
                    visit(entry);
                }
                true
            })
        })
    }

    fn write(&self, writes: &[Write]) -> Result<bool, Fault> {
        let mut are_all_made = true;
        for some in writes.chunks(SIDE_BY_SIDE) {
            let changes: Result<Vec<_>, _> = some.iter().map(crd::change).collect();
            are_all_made &= self.0.change_all(&changes.map_err(Fault::Rejected)?)?;
        }
        Ok(are_all_made)
    }
}
