//! The kernel's IPv4 routes and neighbours, as `/proc` lists them.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

pub const ROUTE_TABLE: &str = "/proc/net/route";
pub const NEIGHBOUR_TABLE: &str = "/proc/net/arp";

/// The device and the destination of each route.
pub fn routes(table: &str) -> impl Iterator<Item = (&str, Ipv4Net)> {
    // The kernel prints an address's bytes as one number of this machine.
    let address = |text| Some(u32::from_str_radix(text, 16).ok()?.to_ne_bytes().into());
    table.lines().filter_map(move |line| {
        let mut columns = line.split_whitespace();
        let (device, start, mask) = (columns.next()?, columns.next()?, columns.nth(5)?);
        let range = Ipv4Net::with_netmask(address(start)?, address(mask)?);
        Some((device, range.ok()?))
    })
}

/// The device and the address of each neighbour that a program has set for good.
pub fn permanent_neighbours(table: &str) -> impl Iterator<Item = (&str, Ipv4Addr)> {
    table.lines().filter_map(|line| {
        let mut columns = line.split_whitespace();
        let (address, flags, device) = (columns.next()?, columns.nth(1)?, columns.nth(2)?);
        Some((device, address.parse().ok()?)).filter(|_| flags == "0x6")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_tables_are_read() {
        let table = "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT\n\
            eth0\t00000000\t0100630A\t0003\t0\t0\t0\t00000000\t0\t0\t0\n\
            flannel.1\t0007010A\t0007010A\t0003\t0\t0\t0\t00FFFFFF\t0\t0\t0\n";
        let found = Vec::from_iter(routes(table).map(|(device, to)| format!("{device} {to}")));
        assert_eq!(found, ["eth0 0.0.0.0/0", "flannel.1 10.1.7.0/24"]);

        let table = "IP address HW type Flags HW address Mask Device\n\
            10.99.0.1 0x1 0x2 02:00:0a:63:00:01 * eth0\n\
            10.1.7.0 0x1 0x6 ee:00:00:00:00:01 * flannel.1\n";
        let found = Vec::from_iter(permanent_neighbours(table));
        assert_eq!(found, [("flannel.1", Ipv4Addr::new(10, 1, 7, 0))]);
    }
}
