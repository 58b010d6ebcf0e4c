"""The rule of `Actor.sees`, for statements that must apply it before their LIMIT."""


def in_scope(namespace: str) -> str:
    """SQL that says whether a token that is limited to `$scope` sees a namespace."""
    return f"""(
        $scope::text[] IS NULL OR {namespace} IS NULL
        OR ({namespace} || '.') ^@ ANY (ARRAY(SELECT unnest($scope) || '.'))
    )"""
