//! What is known of each family of models: names, layouts, settings and expected shapes.
