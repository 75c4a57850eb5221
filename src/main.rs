fn main() -> Result<(), Box<dyn std::error::Error>> {
    print!("{}", serde_saphyr::to_string(&gar_operator::crd::definition()?)?);
    Ok(())
}
