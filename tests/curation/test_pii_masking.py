from ubench_tasks.curation.pii_masking import mask_json_data, mask_texts


def test_mask_texts_masks_introduced_and_capitalized_names_despite_allowlist():
    masked_texts = mask_texts(["my name is rose, tell Mark"], ["my name is rose tell mark"])
    assert masked_texts == ["my name is [NAME], tell [NAME]"]


def test_mask_json_data_masks_large_integers_only():
    assert mask_json_data({"order": 12345, "count": [3]}, []) == {"order": "[NUMBER]", "count": [3]}


def test_mask_texts_masks_password_and_spelled_out_address():
    texts = ["my password is tr0ub&dor!x, mail jo at acme dot com"]
    assert mask_texts(texts, []) == ["my password is [SECRET], mail [EMAIL]"]
