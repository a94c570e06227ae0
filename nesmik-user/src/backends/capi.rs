//! `CaPI`: efficiencies keyed by call-path hash, with what explains the hashes.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::{Output, talp};
use crate::analysis::{CallTree, Experiment};
use crate::progress::{say, warn};

/// By path. Paths whose hashes collide get keys of their own.
fn keys(tree: &CallTree) -> Vec<String> {
    talp::distinct(tree.0.iter().map(|path| path.hash.to_string()))
}

pub fn write(experiment: &Experiment, output: &Output) -> Result<()> {
    let tree = experiment.call_tree();
    let keys = keys(&tree);
    let rows = talp::rows_by_path(experiment, &tree, &keys);
    output.json("capi-talp.json", &talp::document(experiment, &rows)?)?;

    let regions = keys.iter().enumerate().filter(|(_, key)| rows.contains_key(*key));
    let regions: Map<String, Value> =
        regions.map(|(index, key)| (key.clone(), json!(tree.names(index, experiment)))).collect();
    output.json("capinesmik.json", &json!({"_format": {"name": "capinesmik"}, "regions": regions}))?;

    let callees = tree.0.iter().zip(&keys).filter_map(|(path, key)| Some((path.parent?, key))).into_group_map();
    let nodes = tree.0.iter().zip(&keys).enumerate().map(|(index, (path, key))| {
        let region = experiment.region(path.region);
        let metrics = rows.get(key).map(|row| ("talp".to_owned(), json!({"metrics": row.object(experiment), "dynamicallyFiltered": false})));
        let node = json!({
            "functionName": if region.kind.is_users() { &region.name.symbol } else { &region.label },
            "origin": region.source.as_ref().map(|source| &source.file),
            "hasBody": true,
            "callees": callees.get(&index).into_iter().flatten().map(|&key| (key.clone(), json!({}))).collect::<Map<_, _>>(),
            "meta": metrics.into_iter().collect::<Map<_, _>>(),
        });
        (key.clone(), node)
    });
    let generator = json!({"name": "nesmik-trace", "version": env!("CARGO_PKG_VERSION"), "sha": ""});
    let graph = json!({"_CG": {"nodes": nodes.collect::<Map<_, _>>(), "meta": {}}, "_MetaCG": {"version": "4.0", "generator": generator}});
    output.json("callgraph.mcg", &graph)
}

pub fn write_with_collisions(experiment: &Experiment, output: &Output) -> Result<()> {
    write(experiment, output)?;
    let tree = experiment.call_tree();
    let keys = keys(&tree);
    let by_hash: BTreeMap<u64, Vec<usize>> =
        tree.0.iter().map(|path| path.hash).zip(0..).into_group_map().into_iter().collect();
    let collisions = by_hash.into_iter().filter(|(_, paths)| paths.len() > 1).map(|(hash, paths)| {
        let names = paths.iter().map(|&index| tree.names(index, experiment).join(" > ")).join("` and `");
        warn(format_args!("hash collision: `{names}` both have the hash {hash}; they are kept apart"));
        let paths = paths.into_iter().map(|index| json!({"key": keys[index], "path": tree.names(index, experiment)}));
        json!({"hash": hash.to_string(), "paths": paths.collect::<Value>()})
    });
    let collisions: Vec<Value> = collisions.collect();
    if collisions.is_empty() {
        say(format_args!("the hashes of all {} call paths differ", tree.0.len()));
    }
    if output.settings.collision_output == Some(false) {
        return Ok(());
    }
    output.json(&output.settings.collision_file, &json!({"paths": tree.0.len(), "collisions": collisions}))
}
