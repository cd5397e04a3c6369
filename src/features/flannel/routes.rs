//! The kernel's routes. flanneld adds one for each other node, and never looks at them again.

use std::net::Ipv4Addr;

pub const ROUTE_TABLE: &str = "/proc/net/route";

/// The device and the destination of each route.
pub fn routes(table: &str) -> Vec<(&str, Ipv4Addr)> {
    let route = |line| {
        let mut columns = str::split_whitespace(line);
        let (device, destination) = (columns.next()?, columns.next()?);
        // The kernel prints the address's bytes as one number of this machine.
        let bytes = u32::from_str_radix(destination, 16).ok()?.to_ne_bytes();
        Some((device, bytes.into()))
    };
    table.lines().filter_map(route).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_table_is_read_past_its_heading() {
        let table = "Iface\tDestination\tGateway\nflannel.1\t0008010A\t0008010A\t0003\n";
        assert_eq!(super::routes(table), [("flannel.1", [10, 1, 8, 0].into())]);
    }
}
