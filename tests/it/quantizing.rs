//! Recipes, importance matrices and sizes.
