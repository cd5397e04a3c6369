//! A cgroup for the lab in each of the host's hierarchies, on a v1, hybrid or v2 host.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

const MOUNT_ROOT: &str = "/sys/fs/cgroup";
const KUBELET_CONTROLLERS: [&str; 4] = ["cpu", "cpuset", "memory", "pids"];

#[derive(Debug, PartialEq)]
struct Hierarchy {
    mount_point: PathBuf,
    /// As a mount option, such as `cpu,cpuacct`. Empty for v2.
    controllers: String,
    /// The folder of this process's cgroup.
    current: PathBuf,
}

/// Creates the cgroups, and lists them in `record` for the scripts that join and remove them.
///
/// Each line has the cgroup's folder, the hierarchy's mount point and its v1 controllers.
pub(super) fn create(name: &str, record: &Path) -> Result<()> {
    let hierarchies = hierarchies(
        &fs::read_to_string("/proc/self/cgroup")?,
        &fs::read_to_string("/proc/self/mountinfo")?,
    );
    ensure!(
        !hierarchies.is_empty(),
        "the lab needs cgroups mounted at {MOUNT_ROOT}"
    );
    let mut lines = String::new();
    for hierarchy in hierarchies {
        let v2_only = hierarchy.mount_point == Path::new(MOUNT_ROOT);
        let parent = if v2_only {
            hierarchy.delegating_ancestor()?
        } else {
            &hierarchy.current
        };
        let dir = parent.join(name);
        let (mount_point, controllers) = (hierarchy.mount_point.display(), &hierarchy.controllers);
        lines += &format!("{} {mount_point} {controllers}\n", dir.display());
        // Recorded first, so that a kill between the two leaves nothing behind.
        fs::write(record, &lines)?;
        fs::create_dir(&dir)
            .with_context(|| format!("the lab needs to make cgroups in {}", parent.display()))?;
        if v2_only {
            let enable = KUBELET_CONTROLLERS.map(|controller| format!("+{controller}"));
            fs::write(dir.join("cgroup.subtree_control"), enable.join(" "))?;
        }
    }
    Ok(())
}

impl Hierarchy {
    /// In v2 a cgroup with processes cannot pass controllers on, so the lab goes under the nearest
    /// one that already does. Enabling them anywhere else would change a setting of the host.
    fn delegating_ancestor(&self) -> Result<&Path> {
        let delegates = |dir: &&Path| {
            let enabled = fs::read_to_string(dir.join("cgroup.subtree_control"));
            let enabled = enabled.unwrap_or_default();
            let is_enabled = |name: &&str| enabled.split_whitespace().any(|word| word == *name);
            KUBELET_CONTROLLERS.iter().all(is_enabled)
        };
        self.current.ancestors().find(delegates).context(
            "the lab needs the cpu, cpuset, memory and pids cgroup controllers: \
             run it under `systemd-run --scope -p Delegate=yes`",
        )
    }
}

/// Joins `/proc/self/cgroup` with `/proc/self/mountinfo`, leaving out what is not mounted.
fn hierarchies(memberships: &str, mounts: &str) -> Vec<Hierarchy> {
    let mounted = |membership: &str| {
        let (controllers, cgroup) = membership.split_once(':')?.1.split_once(':')?;
        mounts.lines().find_map(|mount| {
            let (place, filesystem) = mount.split_once(" - ")?;
            let mut place = place.split(' ').skip(3);
            let (root, mount_point) = (place.next()?, Path::new(place.next()?));
            let matches = match filesystem.split(' ').collect::<Vec<_>>()[..] {
                ["cgroup2", ..] => controllers.is_empty(),
                ["cgroup", _, options] => controllers
                    .split(',')
                    .all(|controller| options.split(',').any(|option| option == controller)),
                _ => false,
            };
            let below_root = Path::new(cgroup).strip_prefix(root).ok()?;
            (matches && mount_point.starts_with(MOUNT_ROOT)).then(|| Hierarchy {
                mount_point: mount_point.into(),
                controllers: controllers.into(),
                current: mount_point.join(below_root),
            })
        })
    };
    memberships.lines().filter_map(mounted).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hierarchy(mount_point: &str, controllers: &str, current: impl Into<PathBuf>) -> Hierarchy {
        Hierarchy {
            mount_point: mount_point.into(),
            controllers: controllers.into(),
            current: current.into(),
        }
    }

    #[test]
    fn a_hybrid_host_has_a_hierarchy_for_each_mount() {
        let memberships = "3:rdma:/\n2:cpuset:/docker/1\n1:cpu,cpuacct:/job\n0::/job\n";
        let mounts = "\
            1 0 0:1 / /sys/fs/cgroup rw - tmpfs tmpfs rw\n\
            2 1 0:2 / /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n\
            3 1 0:3 /docker/1 /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n\
            4 1 0:4 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n";
        let found = hierarchies(memberships, mounts);
        let current: Vec<_> = found.iter().map(|found| found.current.as_path()).collect();
        let expected = ["cpuset", "cpu,cpuacct/job", "unified/job"];
        assert_eq!(current, expected.map(|dir| Path::new(MOUNT_ROOT).join(dir)));
    }

    #[test]
    fn a_v2_host_has_one_hierarchy() {
        let mounts = "1 0 0:1 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";
        assert_eq!(
            hierarchies("0::/user.slice/1.scope\n", mounts),
            [hierarchy(
                MOUNT_ROOT,
                "",
                "/sys/fs/cgroup/user.slice/1.scope"
            )]
        );
    }

    #[test]
    fn on_v2_the_lab_goes_where_every_controller_is_passed_on() -> Result<()> {
        let root = tempfile::tempdir()?;
        let slice = root.path().join("user.slice");
        let v2 = hierarchy(MOUNT_ROOT, "", slice.join("1.scope"));
        fs::create_dir_all(&v2.current)?;
        fs::write(slice.join("cgroup.subtree_control"), "cpuset memory pids\n")?;
        assert!(v2.delegating_ancestor().is_err());

        let all = "cpuset cpu io memory pids\n";
        fs::write(root.path().join("cgroup.subtree_control"), all)?;
        assert_eq!(v2.delegating_ancestor()?, root.path());
        Ok(())
    }
}
