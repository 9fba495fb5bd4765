from pcbscope.cli.output import print_table


def test_print_table_aligns_wide_characters_and_keeps_names_as_text(capsys):
    print_table([("Class", "Count"), ("毛刺", "1"), ("[red]\x1b", "2" * 300)])
    assert capsys.readouterr().out.splitlines() == ["Class      Count", "毛刺       1", "[red]\\x1b  " + "2" * 300]
