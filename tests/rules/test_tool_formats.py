import pytest

from routing_rules.loader import load_rules

EXACT = """
    Read Write Edit MultiEdit Bash BashOutput KillShell TaskOutput PowerShell Grep Glob LS LSP
    NotebookRead NotebookEdit ReadMcpResourceTool read write edit bash list patch batch find
    shell local_shell exec_command write_stdin apply_patch unified_exec container.exec js_repl
    read_file write_to_file replace_in_file search_files execute_command list_code_definition_names
    run_terminal_cmd codebase_search grep_search list_dir search_replace run_in_terminal
    read_many_files run_shell_command search_file_content list_directory replace
    str_replace_based_edit_tool str_replace_editor memory code_execution bash_code_execution
    mcp__filesystem__read_text_file mcp__filesystem__anything mcp__github__get_file_contents
    mcp__docs__read mcp__ide__executeCode mcp__serena__find_symbol functions.read readfile
    start_process interact_with_process executeCommand ReadFile readJSONFile read_config RUN-SCRIPT
    execute_ipython_cell run_python 读取
"""
API = """
    get_user_details mcp__github__pull_request_read mcp__github__issue_read list_issues
    search_flights run_query read_query execute-tool execute_sql get_profile get_thread_details
    mcp__linear__list_teams WebSearch process_refund update_credit_limit find_user_id_by_email
    mcp__github__search_repositories getOrderStatus list_categories
"""


@pytest.mark.parametrize(
    ("names", "expected"), [(EXACT, "keep"), (API, "auto")], ids=["exact", "api"]
)
def test_file_shell_and_edit_tools_are_kept(names, expected):
    formats = load_rules("balanced").rules.formats
    assert [name for name in names.split() if formats.format_for(name) != expected] == []


def test_a_tool_with_no_usable_name_is_kept():
    formats = load_rules("balanced").rules.formats
    assert {formats.format_for(name) for name in ("", "\ud800", "order" * 100)} == {"keep"}


def test_a_rule_opts_a_tool_in_or_out(load):
    formats = load("formats: {tools: {bash: json, 'get_*': keep, '*_rows': toon}}").rules.formats
    chosen = [formats.format_for(n) for n in ("Bash", "get_rows", "list_rows", "Read", "book")]
    assert chosen == ["json", "keep", "toon", "keep", "auto"]
