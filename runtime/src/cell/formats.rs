//! The native functions behind the globals `CSV`, `YAML` and `XML`. `js/web/formats.js` calls them.

mod csv;
mod xml;
mod yaml;

use deno_core::OpDecl;

pub const OPS: &[OpDecl] = &[
    csv::op_csv_parse(),
    csv::op_csv_write(),
    xml::op_xml_parse(),
    xml::op_xml_write(),
    yaml::op_yaml_parse(),
    yaml::op_yaml_write(),
];
