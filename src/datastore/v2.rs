//! etcd's v2 keys API, where Calico 2 keeps its data. It shares nothing with the v3 keyspace but
//! the port, so it is read over the same connection. The charm never writes to it.

use std::collections::BTreeMap;

use http::{Request, StatusCode};
use http_body_util::BodyExt;
use serde::Deserialize;
use tonic::body::Body;
use tonic::transport::Channel;
use tower::ServiceExt;

use crate::remote::Fault;

const KEY_NOT_FOUND: u32 = 100;

/// Values by their whole keys, with no directories.
pub type Tree = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    node: Option<Node>,
    error_code: Option<u32>,
}

#[derive(Deserialize)]
struct Node {
    #[serde(default)]
    key: String,
    #[serde(default)]
    value: String,
    #[serde(default)]
    dir: bool,
    #[serde(default)]
    nodes: Vec<Node>,
}

pub(super) async fn read(channel: &Channel, key: &str) -> Result<Option<Tree>, Fault> {
    let request = Request::get(format!("/v2/keys{key}?recursive=true&quorum=true"))
        .body(Body::empty())
        .map_err(|error| Fault::Rejected(error.to_string()))?;
    let response = channel.clone().oneshot(request).await;
    let (head, body) = response
        .map_err(|error| Fault::of_transport(&error))?
        .into_parts();
    let body = body.collect().await;
    let body = body.map_err(|error| Fault::of_transport(&error))?;
    decode(head.status, &body.to_bytes())
}

fn decode(status: StatusCode, body: &[u8]) -> Result<Option<Tree>, Fault> {
    if status.is_server_error() {
        return Err(Fault::Unreachable(format!("its v2 API answers {status}")));
    }
    // A missing key and a missing API are both 404. Only the body tells them apart.
    Ok(match serde_json::from_slice(body) {
        Ok(Answer {
            node: Some(node), ..
        }) => Some(leaves(node)),
        Ok(Answer {
            error_code: Some(KEY_NOT_FOUND),
            ..
        }) => Some(Tree::new()),
        _ => None,
    })
}

fn leaves(root: Node) -> Tree {
    let (mut tree, mut unvisited) = (Tree::new(), vec![root]);
    while let Some(node) = unvisited.pop() {
        if !node.dir {
            tree.insert(node.key, node.value);
        }
        unvisited.extend(node.nodes);
    }
    tree
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn directories_are_flattened_and_empty_values_kept() {
        let body = br#"{"action":"get","node":{"key":"/a","dir":true,"nodes":[
            {"key":"/a/hollow","dir":true},
            {"key":"/a/b","dir":true,"nodes":[{"key":"/a/b/c","value":""}]},
            {"key":"/a/d","value":"1","modifiedIndex":4}]}}"#;
        let tree = [("/a/b/c", ""), ("/a/d", "1")].map(|(key, value)| (key.into(), value.into()));
        assert_eq!(decode(StatusCode::OK, body), Ok(Some(tree.into())));
    }

    #[test]
    fn only_the_api_itself_can_say_that_a_key_is_missing() {
        let missing = br#"{"errorCode":100,"message":"Key not found","cause":"/calico"}"#;
        let not_found = |body| decode(StatusCode::NOT_FOUND, body);
        assert_eq!(not_found(missing), Ok(Some(Tree::new())));
        assert_eq!(not_found(b"404 page not found\n"), Ok(None));
        let closed = decode(StatusCode::UNAUTHORIZED, br#"{"errorCode":110}"#);
        assert_eq!(closed, Ok(None));
        assert!(decode(StatusCode::SERVICE_UNAVAILABLE, b"").is_err());
    }
}
