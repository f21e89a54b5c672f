"""User studies: build a self-contained HTML questionnaire, and analyse its answer files."""
