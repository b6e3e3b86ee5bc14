-- MySQL dump
INSERT INTO `page_props` VALUES (1,'wikibase_item','Q597',NULL),(2,'wikibase_item','Q45',NULL),(3,'wikibase_item','Q14294',NULL);
