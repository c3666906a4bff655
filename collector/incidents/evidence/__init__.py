"""What is known of a pod or a node.

Every type here has a merge that gives the same result in any order and any number of times, and a bounded size.
A verdict is a function of the merged evidence, so it too depends on neither order nor repetition.
The types are stored, so a field is only ever added, with a default.
"""
