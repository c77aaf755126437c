//! Who owns the other end of a loopback TCP connection. Any local user can open a port, so the
//! kernel's table of sockets stands in for a file's permissions.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};

/// Whether the other end is known to belong to this process's user.
pub fn is_own(stream: &TcpStream) -> bool {
    let (Ok(peer), Ok(local)) = (stream.peer_addr(), stream.local_addr()) else { return false };
    // A client with an IPv6 socket, as Java's are, is listed under mapped addresses.
    let owner = ["/proc/self/net/tcp", "/proc/self/net/tcp6"]
        .into_iter()
        .find_map(|table| owner(&fs::read_to_string(table).ok()?, peer, local));
    owner == Some(rustix::process::geteuid().as_raw())
}

/// The user whose open socket goes from `from` to `to`.
fn owner(table: &str, from: SocketAddr, to: SocketAddr) -> Option<u32> {
    table.lines().find_map(|line| {
        let columns: Vec<_> = line.split_whitespace().collect();
        let [_, local, remote, _, _, _, _, user, _, inode, ..] = columns[..] else { return None };
        // A socket that was closed has no inode, and is shown as root's whoever made it.
        let found = address(local)? == from && address(remote)? == to && inode != "0";
        found.then(|| user.parse().ok())?
    })
}

/// Reads `0100007F:1F90`. Each four bytes of the address are printed as a native integer.
fn address(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.split_once(':')?;
    let word = |index: usize| u32::from_str_radix(host.get(index * 8..index * 8 + 8)?, 16).ok();
    let bytes: Vec<u8> = (0..).map_while(word).flat_map(u32::to_ne_bytes).collect();
    let host = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(bytes) => IpAddr::V4(Ipv4Addr::from(bytes)),
        Err(_) => Ipv6Addr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
    };
    Some(SocketAddr::new(host, u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &str = "\
  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode
   0: 0100007F:1F90 0100007F:C001 01 0:0 0:0 0  1000 0 501 1
   1: 0100007F:C001 0100007F:1F90 01 0:0 0:0 0  1001 0 502 1
   2: 0100007F:C002 0100007F:1F90 05 0:0 0:0 0     0 0 0 3
   3: 0000000000000000FFFF00000100007F:C003 0000000000000000FFFF00000100007F:1F90 01 0:0 0:0 0 1002 0 503 1";

    fn owner_of_client(port: u16) -> Option<u32> {
        owner(TABLE, (Ipv4Addr::LOCALHOST, port).into(), (Ipv4Addr::LOCALHOST, 8080).into())
    }

    #[test]
    fn the_owner_is_that_of_the_clients_end() {
        assert_eq!(owner_of_client(0xC001), Some(1001));
        assert_eq!(owner_of_client(0xC003), Some(1002));
    }

    #[test]
    fn a_closed_or_unlisted_socket_has_no_owner() {
        assert_eq!(owner_of_client(0xC002), None);
        assert_eq!(owner_of_client(0xC004), None);
    }
}
