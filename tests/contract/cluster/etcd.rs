//! Compare-and-swap, revisions and versions.

use calico_charm::datastore::{Range, Write};

use crate::cluster::Cluster;

pub fn a_write_needs_the_revision_that_was_read(cluster: &dyn Cluster) {
    const KEY: &str = "/contract/swap";
    assert!(!cluster.swap(KEY, 1, Some("absent is 0")));
    assert!(cluster.swap(KEY, 0, None), "deleting what is absent");
    assert!(cluster.swap(KEY, 0, Some("one")));
    let first = cluster.entry(KEY).unwrap();
    assert!(!cluster.swap(KEY, 0, Some("taken")));

    cluster.put("/contract/other", "is no conflict");
    assert!(cluster.swap(KEY, first.revision, Some("two")));
    let second = cluster.entry(KEY).unwrap();
    assert!(second.revision > first.revision && second.value == b"two");
    assert!(!cluster.swap(KEY, first.revision, Some("stale")));
    assert!(!cluster.swap(KEY, first.revision, None));
    assert_eq!(cluster.entry(KEY), Some(second));
}

/// The charm tells a later lock from its own by how often the flag was written.
pub fn every_write_counts_until_the_key_is_deleted(cluster: &dyn Cluster) {
    const KEY: &str = "/contract/count";
    let before = cluster.etcd().epoch().unwrap();
    let write = || {
        cluster.put(KEY, "the same");
        cluster.entry(KEY).unwrap()
    };
    let [first, second] = [write(), write()];
    assert!(cluster.swap(KEY, second.revision, None));
    assert_eq!(cluster.entry(KEY), None);
    let third = write();
    assert_eq!([first.version, second.version, third.version], [1, 2, 1]);

    let after = cluster.etcd().epoch().unwrap();
    let revisions = [
        before.revision,
        first.revision,
        second.revision,
        third.revision,
    ];
    assert!(revisions.is_sorted_by(|a, b| a < b), "{revisions:?}");
    assert!(after.revision >= third.revision && after.cluster == before.cluster);
}

pub fn writes_together_are_all_made_or_none(cluster: &dyn Cluster) {
    let create = |names: [&str; 2]| {
        let writes = names.map(|name| Write {
            key: format!("/together/{name}"),
            value: Some("x".into()),
            if_revision: 0,
        });
        cluster.etcd().compare_and_swap(&writes).unwrap()
    };
    assert!(create(["b", "c"]));
    assert!(!create(["a", "b"]));
    assert_eq!(cluster.entries("/together/").len(), 2);
}

pub fn a_range_is_sorted_bounded_and_limited(cluster: &dyn Cluster) {
    for name in ["d", "b", "a", "c"] {
        cluster.put(&format!("/range/{name}"), name);
    }
    let range = |limit| Range {
        start: "/range/b".into(),
        end: "/range/d".into(),
        limit,
        at: None,
    };
    let keys = |ranges: &[Range]| {
        let pages = cluster.etcd().ranges(ranges).unwrap().into_iter();
        Vec::from_iter(pages.map(|page| Vec::from_iter(page.into_iter().map(|entry| entry.key))))
    };
    assert_eq!(keys(&[range(9)]), [["/range/b", "/range/c"]]);
    assert_eq!(keys(&[range(1)]), [["/range/b"]]);
    let several = [Range::key("/range/d"), Range::key("/range/e"), range(1)];
    assert_eq!(keys(&several), [&["/range/d"][..], &[], &["/range/b"]]);
    assert_eq!(cluster.etcd().alarms().unwrap(), [""; 0]);
}

pub fn a_purge_is_guarded_and_keeps_to_its_prefix(cluster: &dyn Cluster) {
    for key in ["/purge/a", "/purge/b/c", "/purged"] {
        cluster.put(key, "x");
    }
    cluster.put_v2("/purge/old", "x");
    let guard = cluster.entry("/purge/a").unwrap();
    assert!(!cluster.purge("/purge/", "/purge/a", 0));
    assert_eq!(cluster.entries("/purge/").len(), 2);

    assert!(cluster.purge("/purge/", "/purge/a", guard.revision));
    assert_eq!(cluster.entries("/purge/"), []);
    assert!(cluster.entry("/purged").is_some());
    assert_eq!(cluster.etcd().read_v2("/purge").unwrap().unwrap().len(), 1);
}

pub fn the_v2_keyspace_is_apart_and_read_by_folder(cluster: &dyn Cluster) {
    for key in ["/old/a", "/old/b/c", "/older"] {
        cluster.put_v2(key, "x");
    }
    let keys = |key| Vec::from_iter(cluster.etcd().read_v2(key).unwrap().unwrap().into_keys());
    assert_eq!(keys("/old"), ["/old/a", "/old/b/c"]);
    assert_eq!(keys("/old/a"), ["/old/a"]);
    assert_eq!(keys("/absent"), [""; 0]);
    assert_eq!(cluster.entries("/old"), []);
}
