def test_it_can_add(llm):
    assert "5" in llm("What is 2 + 3?")
