pub fn run(_: &xshell::Shell, _: &str) -> anyhow::Result<()> {
    Ok(())
}
