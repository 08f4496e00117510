from ebbtide.cli.options import AsJson, PolicyFile


def schema(policy: PolicyFile = None, as_json: AsJson = False) -> None:
    """Print the JSON Schema of the policy file, for editors.

    Example: ebbtide schema > ebbtide.schema.json
    """
    from importlib.resources import files

    print(files("ebbtide").joinpath("policy.schema.json").read_text("utf-8"), end="")
